"""The photos of each step, for methods that train on whole views."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import tee
from typing import TYPE_CHECKING, TypeVar

import torch

from nerfcore.cache.device_views import views_kept_on
from nerfcore.cache.reader import Cache
from nerfcore.cache.sampler import ViewSampler
from nerfcore.cache.transfer import views_on
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Color
from nerfcore.schedule import Draw, generator, halvings
from nerfcore.train.budget import largest_megapixels

if TYPE_CHECKING:
    from nerfcore.methods.interface import Method

Batch = TypeVar("Batch")


class TrainingViews:
    def __init__(self, cache: Cache, run: "Method", at_once: int, most: int = 0) -> None:
        self._cache, self._run = cache, run
        self.sampler = ViewSampler(cache, run.seed, at_once, run.cache_memory_mb << 20, most)
        self._kept: dict[int, View] = {}

    def batches(
        self,
        schedule: Iterator[range],
        own_steps: Callable[[range], Sequence[int]],
        device: torch.device,
    ) -> Generator[list[View], None, None]:
        """For each batch, the views of this rank's steps at the resolution of the moment."""
        for steps in self.while_kept(schedule):
            yield [self.kept_view(steps, step) for step in own_steps(steps)]
        ours, samplers = tee(schedule)
        with closing(self.sampler.batches(map(own_steps, samplers))) as batches:
            sampled = (
                [
                    view.sampled(*self.sampling(steps, step))
                    for step, view in zip(own_steps(steps), views, strict=True)
                ]
                for steps, views in zip(ours, batches, strict=True)
            )
            yield from views_on(device, sampled)

    def keep_on(self, device: torch.device) -> bool:
        """Copy the photos to a GPU, if they fit. Only for a method that knows its own needs."""
        model_bytes = self._run.gpu_memory_bytes(largest_megapixels(self._cache))
        self._kept = views_kept_on(device, self._cache, model_bytes)
        return bool(self._kept)

    def free(self) -> bool:
        """From now on each step sends its own photos. Returns whether any were kept."""
        kept, self._kept = self._kept, {}
        return bool(kept)

    def while_kept(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Unlike `takewhile`, it leaves the first of the rest in the iterator."""
        while self._kept and (batch := next(batches, None)) is not None:
            yield batch

    def kept_view(self, steps: range, step: int) -> View:
        return self._kept[self.sampler.view_at(step)].sampled(*self.sampling(steps, step))

    def sampling(self, steps: range, step: int) -> tuple[int, int]:
        """The stride and the phase. From epoch to epoch, a view takes each phase in turn."""
        phase = self.sampler.view_at(step) + step // len(self._cache.epoch)
        return self._cache.stride << halvings(self._run, steps.start), phase

    def names(self, steps: range) -> str:
        return ", ".join(self._cache.names[self.sampler.view_at(step)] for step in steps)


def background_for(view: View, seed: int, step: int, backdrop: Color | None = None) -> Color:
    """Random behind alpha, or splats of the background's colour could float there unseen."""
    if view.pixels.shape[2] == 3:
        return backdrop or (0.0, 0.0, 0.0)
    red, green, blue = generator(seed, Draw.BACKGROUND, step).random(3).tolist()
    return red, green, blue
