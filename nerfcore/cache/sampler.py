"""Which view each step trains on, and keeping it ready within a budget of memory."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing

from nerfcore.cache.prefetch import prefetch
from nerfcore.cache.reader import Cache
from nerfcore.errors import InputError
from nerfcore.geometry.view import View
from nerfcore.schedule import shuffled

# The batch in use, the one being loaded, and the last one, until its user lets go of it.
_BATCHES_ALIVE = 3


class ViewSampler:
    """Each training view once an epoch, in an order that is a function of the seed and the step."""

    def __init__(
        self, cache: Cache, seed: int, batch_size: int, budget_bytes: int, most: int = 0
    ) -> None:
        """Views that stay leave room for batches of `most`, if that is more than `batch_size`."""
        self._cache, self._seed = cache, seed
        sizes = [cache.view_bytes(view) for view in cache.training]
        self.all_fit = sum(sizes) <= budget_bytes
        if self.all_fit:
            self._room = budget_bytes
        else:
            needed = _BATCHES_ALIVE * batch_size * max(sizes)
            self._room = budget_bytes - max(needed, _BATCHES_ALIVE * most * max(sizes))
            if needed > budget_bytes:
                raise InputError(
                    "`cache_memory_mb`",
                    f"batches of {batch_size} of this scene's views do not fit in it",
                    f"Raise it to {-(-min(needed, sum(sizes)) // 2**20)}, or lower `max_size`",
                )
        # The first views to come stay. As all are used equally, evicting one would gain nothing.
        self._resident: dict[int, View] = {}

    def view_at(self, step: int) -> int:
        epoch = self._cache.epoch
        return epoch[shuffled(self._seed, len(epoch), step)]

    def batches(self, schedule: Iterable[Sequence[int]]) -> Generator[list[View], None, None]:
        """The views of each batch of steps. The next batch loads while this one is used."""
        schedule = iter(schedule)

        def until_all_are_resident() -> Iterable[Sequence[int]]:
            for steps in schedule:
                yield steps
                if len(self._resident) == len(self._cache.training):
                    return

        with closing(prefetch(self._batch, until_all_are_resident(), ahead=1)) as loaded:
            yield from loaded
        # With nothing left to load, a second thread would only take time from the kernels.
        yield from map(self._batch, schedule)

    def rows(self, number: int, rows: range, stride: int, phase: int) -> View:
        """Some rows of a sampled view. Unless it is to stay in memory, no others are read."""
        if self.all_fit or stride > 1:
            return self._view(number).sampled(stride, phase).cropped(rows)
        return self._cache.read(number, rows)

    def _batch(self, steps: Sequence[int]) -> list[View]:
        return [self._view(self.view_at(step)) for step in steps]

    def _view(self, number: int) -> View:
        if number in self._resident:
            return self._resident[number]
        view, size = self._cache.read(number), self._cache.view_bytes(number)
        if size <= self._room:
            self._room -= size
            self._resident[number] = view
        return view
