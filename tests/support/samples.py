"""Random packed samples and rays."""

from dataclasses import replace

import torch
from torch.nn.functional import normalize, pad

from nerfcore.kernels.fields import Samples


def rand(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def random_samples(counts):
    """With gaps between them, and densities from faint to opaque: (samples, sigma, rgb)."""
    counts = torch.tensor(counts, dtype=torch.int64)
    total, offsets = int(counts.sum()), pad(counts.cumsum(0), (1, 0))
    indices = torch.repeat_interleave(counts)
    starts = 0.1 * (torch.arange(total) - offsets[indices] + 0.3 * rand(total, seed=1))
    samples = Samples(starts, starts + 0.07 * rand(total, seed=2), indices, offsets)
    return samples, (14 * rand(total, seed=3) - 9).exp(), rand(total, 3, seed=4)


def spaced(samples):
    return replace(samples, spaced=(samples.t_starts.log1p(), samples.t_ends.log1p()))


def rays_at_the_origin(count, distance=3.0, spread=1.0):
    origins = distance * normalize(rand(count, 3, seed=5) - 0.5)
    return origins, normalize(spread * (2 * rand(count, 3, seed=6) - 1) - origins)
