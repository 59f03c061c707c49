"""Placing a scene on the Earth."""
