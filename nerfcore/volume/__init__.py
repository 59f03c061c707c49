"""Fast volume rendering of any field that is given as callbacks. docs/volume.md is the guide.

What `__all__` lists is public, and keeps working in later releases.
"""

from nerfcore.kernels.fields import Samples
from nerfcore.volume.batch import AdaptiveBatch
from nerfcore.volume.grid import OccupancyGrid
from nerfcore.volume.proposal import Histogram, proposal_loss, sample_by_proposals
from nerfcore.volume.rendering import Rendering, render
from nerfcore.volume.space import contract, intersect_box

__all__ = [
    "AdaptiveBatch",
    "Histogram",
    "OccupancyGrid",
    "Rendering",
    "Samples",
    "contract",
    "intersect_box",
    "proposal_loss",
    "render",
    "sample_by_proposals",
]
