"""Spatial segments: a scene cut into cells that train apart, and are then fused."""
