"""The pixels from which rays are drawn: all of them, or a window that slides through the cache."""

import numpy as np

from nerfcore.cache.format import BAND_ROWS
from nerfcore.cache.reader import Cache
from nerfcore.errors import InputError
from nerfcore.geometry.view import View
from nerfcore.schedule import shuffled

_FEWEST_SLOTS = 16
_STEPS_TO_TURN_OVER = 32
_FRESH_PIXELS_PER_RAY = 16  # reading more than this at each step mixes no better


class PixelPool:
    """Slots that each hold one band of a training view.

    If the bands do not all fit, they pass through in shuffled epochs, a few at each step. A band
    is thin, so even a small pool holds some of most views. What it holds is a function of the seed
    and the step.
    """

    def __init__(self, cache: Cache, seed: int, rays_per_step: int, budget_bytes: int) -> None:
        self._cache, self._seed = cache, seed
        cameras = {view: cache.cameras[view] for view in cache.training}
        self._bands = [
            (view, top) for view, c in cameras.items() for top in range(0, c.height, BAND_ROWS)
        ]
        width = max(camera.width for camera in cameras.values())
        channels = 5 if cache.has_alpha else 4  # the last says whether the pixel may be drawn
        slot_bytes = BAND_ROWS * width * channels
        slots = min(len(self._bands), budget_bytes // slot_bytes)
        if slots < min(len(self._bands), _FEWEST_SLOTS):
            raise InputError(
                "`cache_memory_mb`",
                "too few of this scene's pixels fit in it to mix them",
                f"Raise it to {-(-_FEWEST_SLOTS * slot_bytes // 2**20)}, or lower `max_size`",
            )
        self.streams = slots < len(self._bands)
        fresh = min(
            slots / _STEPS_TO_TURN_OVER, _FRESH_PIXELS_PER_RAY * rays_per_step / BAND_ROWS / width
        )
        self._bands_per_step = max(1, round(fresh)) if self.streams else 0
        self.pixels = np.zeros((slots, BAND_ROWS, width, channels), np.uint8)
        self.views, self.tops = np.zeros((2, slots), np.int64)
        self._held = range(0)  # places in the endless sequence of bands
        if not self.streams:
            self._load_all()

    def move_to(self, step: int) -> None:
        slots, first = len(self.pixels), step * self._bands_per_step
        wanted = range(first, first + slots)
        if self._held.start <= first < self._held.stop:
            missing = range(self._held.stop, wanted.stop)
        else:
            missing = wanted
        for place in missing:
            view, top = self._bands[shuffled(self._seed, len(self._bands), place)]
            rows = range(top, min(top + BAND_ROWS, self._cache.cameras[view].height))
            self._fill(place % slots, view, top, self._cache.read(view, rows), slice(None))
        self._held = wanted

    def _load_all(self) -> None:
        for slot, (view, top) in enumerate(self._bands):
            if top == 0:
                whole = self._cache.read(view)
            self._fill(slot, view, top, whole, slice(top, top + BAND_ROWS))
        self._held = range(len(self._bands))

    def _fill(self, slot: int, view: int, top: int, source: View, rows: slice) -> None:
        band = source.pixels.numpy()[rows]
        height, width, channels = band.shape
        self.views[slot], self.tops[slot] = view, top
        self.pixels[slot] = 0
        for channel in range(channels):  # many times faster than one copy with a short last axis
            self.pixels[slot, :height, :width, channel] = band[..., channel]
        self.pixels[slot, :height, :width, -1] = (
            1 if source.valid is None else source.valid.numpy()[rows]
        )
