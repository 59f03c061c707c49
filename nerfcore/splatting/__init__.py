"""Differentiable rasterisation of 3D Gaussians. docs/splatting.md is the guide.

What `__all__` lists is public, and keeps working in later releases.
"""

from nerfcore.splatting.rendering import Rendering, rasterize

__all__ = ["Rendering", "rasterize"]
