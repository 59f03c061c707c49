"""Cameras, and measures of a scene that follow from them."""
