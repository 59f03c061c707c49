"""A model sorted by place, out of core, into blocks that can be read one at a time.

A k-d tree over a sample cuts space into buckets that fit in memory. One pass deals the splats into
those, in scratch space. Each bucket is then cut further, into blocks in Morton order.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nerfcore.formats.splat_arrays import SplatArrays, concatenated, record_type
from nerfcore.formats.splat_source import SPLATS_AT_ONCE, SplatSource, distinct_keys
from nerfcore.store.scratch import ScratchArrays

_BUCKET_SPLATS = 1 << 16
_SAMPLES_A_BUCKET = 128
_FEWEST_SAMPLES = 1 << 14
_FARTHEST = 10  # in radii of the sphere that holds nine tenths of the splats
_SIZE_STEP, _SIZE_CLASSES = np.log(4), 4
_MORTON_BITS = 10


@dataclass(frozen=True, eq=False)
class Block:
    bucket: int
    start: int
    count: int
    low: NDArray[np.float32]  # the corners of the box around its splats' centres
    high: NDArray[np.float32]
    largest_scale: float


Tree = Block | tuple["Tree", "Tree"]


class SplatIndex:
    """`near` and `far` are k-d trees, or None if empty. `blocks` has the leaves of both, in order.

    What lies far off, such as the sky, is kept apart: it would stretch the boxes of blocks near by.
    With `by_size`, so are the largest splats, which would put their blocks into every view.
    """

    def __init__(self, source: SplatSource, block_splats: int, by_size: bool = False) -> None:
        self._block_splats = block_splats
        wanted = max(_FEWEST_SAMPLES, source.count * _SAMPLES_A_BUCKET // _BUCKET_SPLATS)
        indices, sample = source.sample(wanted)
        classes = _SIZE_CLASSES if by_size else 1
        group_of = _grouping(sample, classes)
        groups, self._buckets = group_of(sample), 0
        splats_a_sample = source.count / max(len(indices), 1)
        cuts = [
            self._cut(sample.means[own], indices[own], own.sum() * splats_a_sample)
            for own in groups == np.arange(2 * classes)[:, None]
        ]
        self._scratch, first = ScratchArrays(self._buckets, record_type(source.coefficients)), 0
        for part in source.parts():
            records, groups = part.records(), group_of(part)
            records["index"] = indices = first + np.arange(len(records))
            buckets = np.empty(len(records), np.intp)
            for group, cut in enumerate(cuts):
                _assign(cut, part.means, indices, np.flatnonzero(groups == group), buckets)
            self._scratch.distribute(buckets, records)
            first += len(records)
        trees = [self._sorted(cut) for cut in cuts]
        self.near, self.far = joined(*trees[:classes]), joined(*trees[classes:])
        self.blocks = list(leaves(joined(self.near, self.far)))

    def read(self, block: Block) -> tuple[NDArray[np.int64], SplatArrays]:
        """Its splats' indices in the model, and the splats."""
        records = self._scratch.read(block.bucket, block.start, block.count)
        return records["index"], SplatArrays.of_records(records)

    def parts(self, blocks: list[Block]) -> Iterator[SplatArrays]:
        """The splats of these blocks in order, several blocks at a time."""
        step = max(1, SPLATS_AT_ONCE // self._block_splats)
        for start in range(0, len(blocks), step):
            yield concatenated(self.read(block)[1] for block in blocks[start : start + step])

    def _cut(self, means: NDArray[np.float32], indices: NDArray[np.intp], count: float) -> "_Cuts":
        """From a sample that stands for `count` splats."""
        if count <= _BUCKET_SPLATS or len(means) < 2:
            self._buckets += 1
            return self._buckets - 1
        buckets = -(-count // _BUCKET_SPLATS)
        share, axis = buckets // 2 / buckets, _longest_axis(means)
        keys = distinct_keys(means[:, axis], indices)
        splitter = np.sort(keys)[max(1, int(share * len(keys)))]
        below = keys < splitter
        return _Cut(
            axis,
            splitter,
            self._cut(means[below], indices[below], share * count),
            self._cut(means[~below], indices[~below], (1 - share) * count),
        )

    def _sorted(self, cut: "_Cuts") -> Tree | None:
        """Sort the buckets under `cut` in place."""
        if isinstance(cut, _Cut):
            return joined(self._sorted(cut.below), self._sorted(cut.above))
        records = self._scratch.read(cut)
        if not len(records):
            return None
        means, order = np.ascontiguousarray(records["means"]), np.arange(len(records))
        sizes = SplatArrays.of_records(records).scales().max(axis=1)

        def subtree(start: int, stop: int) -> Tree:
            own, blocks = order[start:stop], -(-(stop - start) // self._block_splats)
            places = means[own]
            if blocks == 1:
                own[:] = own[morton_order(places)]
                box = places.min(axis=0), places.max(axis=0)
                return Block(cut, start, len(own), *box, float(sizes[own].max()))
            below = len(own) * (blocks // 2) // blocks
            own[:] = own[np.argpartition(places[:, _longest_axis(places)], below)]
            return subtree(start, start + below), subtree(start + below, stop)

        tree = subtree(0, len(records))
        self._scratch.write(cut, 0, records.take(order))
        return tree


def joined(*trees: Tree | None) -> Tree | None:
    whole = None
    for tree in trees:
        whole = (whole, tree) if whole and tree else whole or tree
    return whole


def leaves(tree: Tree | None) -> Iterator[Block]:
    if isinstance(tree, Block):
        yield tree
    elif tree:
        for child in tree:
            yield from leaves(child)


def morton_order(means: NDArray[np.floating]) -> NDArray[np.intp]:
    """On a grid of cubes over their own box."""
    offsets = means - means.min(axis=0).astype(np.float64)
    cells = (offsets * (((1 << _MORTON_BITS) - 1) / (offsets.max() or 1))).astype(np.intp)
    bits = np.arange(_MORTON_BITS)
    spread = (np.arange(1 << _MORTON_BITS)[:, None] >> bits & 1) @ 8**bits
    return np.argsort(spread[cells] @ [1, 2, 4], kind="stable")


@dataclass(frozen=True)
class _Cut:
    axis: int
    splitter: complex  # as `distinct_keys` gives them
    below: "_Cuts"
    above: "_Cuts"


_Cuts = _Cut | int  # or a bucket's number


def _assign(
    cut: _Cuts,
    means: NDArray[np.float32],
    indices: NDArray[np.intp],
    own: NDArray[np.intp],
    buckets: NDArray[np.intp],
) -> None:
    """Set `buckets[own]`."""
    if not isinstance(cut, _Cut):
        buckets[own] = cut
    elif len(own):
        below = distinct_keys(means[own, cut.axis], indices[own]) < cut.splitter
        _assign(cut.below, means, indices, own[below], buckets)
        _assign(cut.above, means, indices, own[~below], buckets)


def _longest_axis(means: NDArray[np.float32]) -> int:
    """Without the strays."""
    some = np.sort(means[:: -(-len(means) // 512)], axis=0).astype(np.float64)
    trimmed = len(some) // 20
    return int((some[-1 - trimmed] - some[trimmed]).argmax())


def _grouping(sample: SplatArrays, classes: int) -> Callable[[SplatArrays], NDArray[np.intp]]:
    """A function for each splat's class of size, plus `classes` if it reaches far off."""
    if not len(sample.means):
        return lambda splats: np.zeros(len(splats.means), np.intp)
    middle = np.median(sample.means.astype(np.float64), axis=0)

    def extents(splats: SplatArrays) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        sizes = splats.scales().max(axis=1)
        return np.linalg.norm(splats.means - middle, axis=1) + sizes, np.log(sizes)

    radius, usual_size = (np.quantile(values, 0.9) for values in extents(sample))

    def group_of(splats: SplatArrays) -> NDArray[np.intp]:
        distances, sizes = extents(splats)
        size_class = ((sizes - usual_size) / _SIZE_STEP).clip(0, classes - 1).astype(np.intp)
        return np.asarray(size_class + classes * (distances > _FARTHEST * radius))

    return group_of
