"""Photos in, scored 3D reconstructions out.

The supported surface is the command line, the config and the output files. In Python it is what
``__all__`` lists here and in ``nerfcore.methods``, ``nerfcore.splatting`` and ``nerfcore.volume``.
Every other module is internal and may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nerfcore.errors import InputError
    from nerfcore.geometry.camera import Camera
    from nerfcore.products.model import Model, Picture, load

__all__ = ["Camera", "InputError", "Model", "Picture", "__version__", "load"]

__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    """On first use, so that planning a study does not load torch."""
    if name not in __all__:
        raise AttributeError(f"module 'nerfcore' has no attribute {name!r}")
    return getattr(import_module("nerfcore.products.model"), name)
