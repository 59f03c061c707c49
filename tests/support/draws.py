"""Giving the CPU the rays and the cells that a GPU draws."""

from nerfcore.kernels.cuda.draws import draws_of
from nerfcore.kernels.reference_draws import ReferenceDraws
from nerfcore.methods.field import refresh, trainer
from nerfcore.volume import grid


def draw_as_a_gpu_does(monkeypatch):
    """The CPU's back end then draws by the reference, and CUDA's still by its kernels."""
    for module in (grid, refresh, trainer):
        monkeypatch.setattr(module, "draws_of", lambda k: draws_of(k) or ReferenceDraws())
