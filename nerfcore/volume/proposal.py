"""Coarse-to-fine sampling by proposal networks (Barron et al., 2022)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.fields import Samples
from nerfcore.volume.rendering import SigmaFn, composite

# Against a weight of 1 for the proposal's own guess, this much is spread over the intervals that it
# was asked about. With less, field and proposal sharpen each other until the field is all opaque.
_EXPLORATION = 0.5


@dataclass(frozen=True, eq=False)
class Histogram:
    """What one proposal made of each ray."""

    edges: Tensor  # (R, n + 1), from 0 at near to 1 at far
    weights: Tensor  # (R, n)


def sample_by_proposals(
    sigma_fns: Sequence[SigmaFn],
    counts: Sequence[int],
    near: Tensor,
    far: Tensor,
    *,
    disparity: bool = False,
    jitter: Tensor | None = None,
) -> tuple[Samples, list[Histogram]]:
    """Let each proposal in turn decide where the next samples go, between `near` and `far` (R,).

    `counts` are the samples a ray for each proposal, and then for the result. The first are even in
    t, or in 1/t with `disparity`. `jitter` (R,) in [0, 1) shifts them all.
    """
    if len(counts) != len(sigma_fns) + 1:
        raise ValueError("give a count for each proposal, and one more for the result")
    near, far = near.float()[:, None], far.float()[:, None]
    kernels, rays = kernels_for(near), torch.arange(len(near) + 1, device=near.device)
    jitter = torch.full_like(near[:, 0], 0.5) if jitter is None else jitter.float()

    def drawn(histogram: Histogram, count: int) -> tuple[Tensor, Samples]:
        padded = pad(histogram.weights.detach(), (1, 1))
        widened = (padded[:, :-2] + padded[:, 2:]) / 4 + padded[:, 1:-1] / 2
        odds = widened + _EXPLORATION / widened.shape[1]
        edges = kernels.resample(histogram.edges, odds, jitter, count)
        t = 1 / torch.lerp(1 / near, 1 / far, edges) if disparity else torch.lerp(near, far, edges)
        spaced = edges[:, :-1].flatten(), edges[:, 1:].flatten()
        indices = rays[:-1, None].expand(-1, count).flatten()
        return edges, Samples(
            t[:, :-1].flatten(), t[:, 1:].flatten(), indices, rays * count, spaced
        )

    histograms = [Histogram(pad(torch.ones_like(near), (1, 0)), torch.ones_like(near))]
    for sigma_fn, count in zip(sigma_fns, counts[:-1], strict=True):
        edges, samples = drawn(histograms[-1], count)
        sigma = sigma_fn(samples.t_starts, samples.t_ends, samples.ray_indices)
        histograms.append(Histogram(edges, composite(samples, sigma)[0].view(len(near), count)))
    return drawn(histograms[-1], counts[-1])[1], histograms[1:]


def proposal_loss(histograms: Sequence[Histogram], samples: Samples, weights: Tensor) -> Tensor:
    """How far, on the mean ray, the proposals fall short of covering the final `weights` (S,).

    `samples` and `histograms` are from `sample_by_proposals`. Only the proposals get a gradient.
    """
    if samples.spaced is None:
        raise ValueError("these samples did not come from sample_by_proposals")
    rays, total = len(samples.offsets) - 1, weights.new_zeros(())
    shape = rays, len(samples) // max(rays, 1)
    starts, ends, weights = (part.detach().view(shape) for part in (*samples.spaced, weights))
    for histogram in histograms:
        cumulative, last = pad(histogram.weights, (1, 0)).cumsum(1), histogram.weights.shape[1]
        first = (torch.searchsorted(histogram.edges, starts.contiguous(), right=True) - 1).clamp(
            min=0
        )
        stop = torch.searchsorted(histogram.edges, ends.contiguous()).clamp(max=last)
        covered = cumulative.gather(1, stop) - cumulative.gather(1, first)
        total = total + ((weights - covered).relu().square() / (weights + 1e-7)).sum()
    return total / max(rays, 1)
