"""Ways to grow and prune splats, behind the interface in base.py."""
