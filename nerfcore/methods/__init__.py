"""Methods: what is trained on a scene. docs/extending.md shows how to write one.

Public: the names in ``__all__``. Subclass one of the three kinds of method, and `register` it.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nerfcore.methods.autograd.method import TorchMethod
    from nerfcore.methods.autograd.model import TorchModel, TrainingScene
    from nerfcore.methods.field.base import Field
    from nerfcore.methods.field.method import FieldMethod
    from nerfcore.methods.interface import Method
    from nerfcore.methods.photo import Photo
    from nerfcore.methods.registry import register
    from nerfcore.methods.splat.densify.custom import Densification
    from nerfcore.methods.splat.method import SplatMethod
    from nerfcore.methods.splat.model import Splats

__all__ = [
    "Densification",
    "Field",
    "FieldMethod",
    "Method",
    "Photo",
    "SplatMethod",
    "Splats",
    "TorchMethod",
    "TorchModel",
    "TrainingScene",
    "register",
]

_MODULES = {
    "Densification": "splat.densify.custom",
    "Field": "field.base",
    "FieldMethod": "field.method",
    "Method": "interface",
    "Photo": "photo",
    "SplatMethod": "splat.method",
    "Splats": "splat.model",
    "TorchMethod": "autograd.method",
    "TorchModel": "autograd.model",
    "TrainingScene": "autograd.model",
    "register": "registry",
}


def __getattr__(name: str) -> Any:
    """On first use, so that planning a study does not load torch."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
