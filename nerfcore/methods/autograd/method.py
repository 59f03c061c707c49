"""The kind of method for a model that is neither our splats nor a field."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from pydantic import Field

from nerfcore.methods.interface import Method, Presets
from nerfcore.store.records import Record

if TYPE_CHECKING:
    from nerfcore.cache.reader import Cache
    from nerfcore.kernels.interface import Kernels
    from nerfcore.methods.autograd.model import TorchModel
    from nerfcore.methods.renderer import Renderer
    from nerfcore.parallel.ranks import Ranks
    from nerfcore.train.trainer import Trainer


class TorchMethod(Method):
    """Public: subclass it, and define `make_model`."""

    strategies: ClassVar[tuple[str, ...]] = ("single", "ddp")
    presets: ClassVar[Presets] = {"quick": {"steps": 3000}}

    batch_size: int = Field(1, ge=1, description="Views in each update")

    @abstractmethod
    def make_model(self) -> "TorchModel":
        """A new model. torch's generator is seeded."""

    def make_trainer(self, cache: "Cache", kernels: "Kernels", ranks: "Ranks") -> "Trainer":
        from nerfcore.methods.autograd.trainer import TorchTrainer

        return TorchTrainer(cache, self, kernels, ranks)

    @classmethod
    def open_renderer(cls, model: Path, kernels: "Kernels", training: Record) -> "Renderer":
        from nerfcore.methods.autograd.renderer import TorchRenderer

        return TorchRenderer(cls, model, kernels.device)
