"""Choosing among packed samples."""

import torch
from torch import Tensor

from nerfcore.kernels.fields import Samples


def packed(starts: Tensor, ends: Tensor, indices: Tensor, rays: int) -> Samples:
    """The samples are already in order."""
    offsets = torch.searchsorted(indices, torch.arange(rays + 1, device=indices.device))
    return Samples(starts, ends, indices, offsets)


def within(samples: Samples, span: Tensor) -> Samples:
    """Those whose middles are from span[0] up to span[1], which are (R,)."""
    middles, (low, high) = 0.5 * (samples.t_starts + samples.t_ends), span[:, samples.ray_indices]
    kept = ((middles >= low) & (middles < high)).nonzero()[:, 0]
    parts = samples.t_starts[kept], samples.t_ends[kept], samples.ray_indices[kept]
    return packed(*parts, span.shape[1])
