"""Keeping the work of a step even while the samples on a ray thin out."""

from dataclasses import dataclass


@dataclass
class AdaptiveBatch:
    """Draw `rays` rays, and then tell `update` how many samples they had."""

    target_samples: int
    max_rays: int
    rays: int = 256

    def update(self, samples: int) -> None:
        # One batch that happens to miss everything must not cause a huge one.
        wanted = min(self.rays * self.target_samples // max(samples, 1), 2 * self.rays)
        self.rays = min(max(wanted, 16), self.max_rays)
