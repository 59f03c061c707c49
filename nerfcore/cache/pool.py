"""The pixels that rays are sampled from: all of them, or a window that slides over the cache."""

import numpy as np

from nerfcore.cache.format import BAND_ROWS
from nerfcore.cache.reader import Cache
from nerfcore.errors import InputError
from nerfcore.geometry.rays import Indices
from nerfcore.geometry.view import View
from nerfcore.schedule import shuffled

_FEWEST_SLOTS = 16
_WELL_MIXED = 2048  # slots
_STEPS_TO_TURN_OVER = 16
_FRESH_PIXELS_PER_RAY = 3  # that enter the pool at each step, so that few are sampled twice


class PixelPool:
    """Slots that each hold one band of a training view.

    If the bands do not all fit, they pass through in shuffled epochs, a few at each step. A small
    pool keeps only a lattice of each band's pixels, another at each epoch, and so still holds some
    of every part of every view. What it holds is a function of the seed and the step.
    """

    def __init__(self, cache: Cache, seed: int, rays_per_step: int, budget_bytes: int) -> None:
        self._cache, self._seed, self.views = cache, seed, cache.training
        cameras = {view: cache.cameras[view] for view in self.views}
        self._bands = [
            (view, top) for view, c in cameras.items() for top in range(0, c.height, BAND_ROWS)
        ]
        width = max(camera.width for camera in cameras.values())
        channels = 5 if cache.has_alpha else 4  # the last says whether the pixel is valid
        slot_bytes = BAND_ROWS * width * channels
        slots, self.stride = min(len(self._bands), budget_bytes // slot_bytes), 1
        if slots < min(len(self._bands), _FEWEST_SLOTS):
            raise InputError(
                "`cache_memory_mb`",
                "too few of this scene's pixels fit in it to mix them",
                f"Raise it to {-(-_FEWEST_SLOTS * slot_bytes // 2**20)}, or lower `max_size`",
            )
        self.streams = slots < len(self._bands)
        while slots < min(len(self._bands), _WELL_MIXED) and self.stride < BAND_ROWS:
            self.stride *= 2
            slots = budget_bytes // (slot_bytes // self.stride)
        slot_pixels = BAND_ROWS // self.stride * width
        fresh = min(
            slots / _STEPS_TO_TURN_OVER, _FRESH_PIXELS_PER_RAY * rays_per_step / slot_pixels
        )
        self._bands_per_step = max(1, round(fresh)) if self.streams else 0
        self.pixels = np.zeros((slots, BAND_ROWS // self.stride, width, channels), np.uint8)
        self._views, self._tops, self._phases = np.zeros((3, slots), np.int64)
        self._held = range(0)  # places in the endless sequence of bands
        if not self.streams:
            self._load_all()

    def move_to(self, step: int) -> list[slice]:
        """Hold this step's bands. Returns the slots that were filled anew."""
        slots, first = len(self.pixels), step * self._bands_per_step
        wanted = range(first, first + slots)
        if self._held.start <= first < self._held.stop:
            missing = range(self._held.stop, wanted.stop)
        else:
            missing = wanted
        for place in missing:
            band = shuffled(self._seed, len(self._bands), place)
            view, top = self._bands[band]
            rows = range(top, min(top + BAND_ROWS, self._cache.cameras[view].height))
            self._phases[place % slots] = band + 7 * (place // len(self._bands))
            self._fill(place % slots, view, top, self._cache.read(view, rows), slice(None))
        self._held = wanted
        start = missing.start % slots
        stop = start + len(missing)
        parts = slice(start, min(stop, slots)), slice(0, stop - slots)
        return [part for part in parts if part.start < part.stop]

    def bands_in(self, slots: slice) -> tuple[Indices, Indices, Indices]:
        """The view, the top row and the phase of the lattice of these slots."""
        return self._views[slots], self._tops[slots], self._phases[slots] % self.stride

    def locate(self, places: Indices) -> tuple[Indices, Indices, Indices]:
        """The view, column and row of places in the flattened pool."""
        slots, y, x = np.unravel_index(places, self.pixels.shape[:3])
        return self._views[slots], x, self._tops[slots] + self._row_in_band(slots, y, x)

    def _row_in_band(self, slots: Indices | int, y: Indices, x: Indices) -> Indices:
        # Whole rows would score worse: neighbours tell a field much the same.
        return self.stride * y + (self._phases[slots] + 5 * x) % self.stride

    def _load_all(self) -> None:
        for slot, (view, top) in enumerate(self._bands):
            if top == 0:
                whole = self._cache.read(view)
            self._fill(slot, view, top, whole, slice(top, top + BAND_ROWS))
        self._held = range(len(self._bands))

    def _fill(self, slot: int, view: int, top: int, source: View, rows: slice) -> None:
        band = source.pixels.numpy()[rows]
        valid = np.ones_like(band[..., 0]) if source.valid is None else source.valid.numpy()[rows]
        if self.stride > 1:
            y, x = np.ogrid[: self.pixels.shape[1], : band.shape[1]]
            y = self._row_in_band(slot, y, x)
            inside = y < len(band)
            band, valid = band[y * inside, x], valid[y * inside, x] * inside
        height, width, channels = band.shape
        self._views[slot], self._tops[slot] = view, top
        self.pixels[slot] = 0
        for channel in range(channels):  # many times faster than one copy with a short last axis
            self.pixels[slot, :height, :width, channel] = band[..., channel]
        self.pixels[slot, :height, :width, -1] = valid
