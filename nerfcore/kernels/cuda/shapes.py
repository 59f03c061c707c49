"""A kernel cannot see its arrays' ends, so their shapes are checked before a launch."""

from typing import Any

from torch import Tensor


def require(tensor: Tensor | None, *shape: int) -> Any:
    """The tensor, if it has this shape or is None."""
    if tensor is not None and tensor.shape != shape:
        raise ValueError(f"a kernel needs the shape {shape}, and got {tuple(tensor.shape)}")
    return tensor


def read(tensor: Tensor | None, *shape: int) -> Any:
    """As an input of a kernel: a copy, if it is not contiguous."""
    if tensor is None or require(tensor, *shape).is_contiguous():
        return tensor
    return tensor.detach().contiguous()
