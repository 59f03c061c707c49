"""How COLMAP is run: its seed, its device, and its names for the photos."""

from nerfcore.formats.colmap import pycolmap

SEED = 0


def internal_name(index: int) -> str:
    """What COLMAP calls the inventory's photo, since a space in a real name breaks its lists."""
    return f"{index:06d}.pgm"


def photo_index(name: str) -> int:
    return int(name.removesuffix(".pgm"))


def uses_gpu() -> bool:
    """Whether this is pycolmap's CUDA build, on a machine with a GPU."""
    try:
        return bool(pycolmap.has_cuda and pycolmap.get_num_cuda_devices())
    except (RuntimeError, ValueError):  # no driver
        return False


def device() -> pycolmap.Device:
    """Never `auto`, and never OpenGL, which needs a display."""
    return pycolmap.Device.cuda if uses_gpu() else pycolmap.Device.cpu
