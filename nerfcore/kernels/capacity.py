"""How much a GPU holds."""

import math

import torch

FULLEST = 0.85  # the rest is for a heavier view than any so far, and for fragmentation


def capacity(device: torch.device) -> float:
    """In bytes. Not what is free just now, or two attempts at a run might decide differently."""
    if device.type != "cuda":
        return math.inf
    total = torch.cuda.get_device_properties(device).total_memory
    return float(total * torch.cuda.get_per_process_memory_fraction(device))
