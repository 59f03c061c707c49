"""Grendel (Zhao et al., 2024): splats sharded over the ranks, and pixels split among them."""
