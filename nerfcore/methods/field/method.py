"""Radiance fields, as methods: what all share, and our four."""

from abc import abstractmethod
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal, Self

import pydantic

from nerfcore.config.budget import Coverage, auto_keys
from nerfcore.methods.field import presets
from nerfcore.methods.field.budget import field_budget, wanted_hash_size
from nerfcore.methods.field.settings import FieldRun, HashGridKeys, MlpKeys
from nerfcore.methods.interface import Keys, Method
from nerfcore.methods.registry import register
from nerfcore.store.records import Record

if TYPE_CHECKING:
    from nerfcore.cache.reader import Cache
    from nerfcore.kernels.interface import Kernels
    from nerfcore.methods.field.base import Field
    from nerfcore.methods.renderer import Renderer
    from nerfcore.parallel.ranks import Ranks
    from nerfcore.segments.plan import Plan
    from nerfcore.train.trainer import Trainer

# A parameter is held as a value, a gradient and two moments, and copied when the model grows.
_COPIES = 6
_SECONDS_PER_MILLION_SAMPLES = {False: 2.0, True: 0.1}  # by whether it is on a GPU


class FieldMethod(FieldRun, Method):
    """Public: subclass it, and define `make_field`."""

    strategies: ClassVar[tuple[str, ...]] = ("single", "ddp", "segments")
    editions = presets.ANY_FIELD
    published_steps: ClassVar[int] = 20_000

    @abstractmethod
    def make_field(self) -> "Field":
        """A new field. Its shapes must follow from the keys. torch's generator is seeded."""

    def why_not_from(self, source: Method) -> str | None:
        if isinstance(source, FieldRun) and source.model == self.model:
            if keys := self.unlike(source):
                return f"which has {keys}"
            return "which is many fields" if source.strategy == "segments" else None
        return super().why_not_from(source)

    def auto_values(self, coverage: Coverage, memory_bytes: int | None) -> dict[str, int]:
        return field_budget(self.preset == "quick", self.published_steps, coverage)

    def memory_bytes(self) -> int:
        size = 2000 * self.target_samples + 50 * self.grid_resolution**3
        if isinstance(self, HashGridKeys):
            size += _COPIES * 8 * self.hash_levels * 2**self.hash_log2_size
        if isinstance(self, MlpKeys):
            size += 8 * self.target_samples * self.mlp_width * (self.mlp_depth + 3)
        return size + (2 << 30 if self.source else 0)  # a guess at a plugin's parameters

    def step_seconds(self, megapixels: float, on_gpu: bool) -> float:
        cost = 1 + self.mlp_depth * self.mlp_width**2 / 20_000 if isinstance(self, MlpKeys) else 1
        return _SECONDS_PER_MILLION_SAMPLES[on_gpu] * 1e-6 * self.target_samples * cost

    def adapt_to_start(self, cache: "Cache", coverage: Coverage) -> tuple[Coverage, dict[str, int]]:
        from nerfcore.methods.field.files import load_field

        source = load_field(Path(str(self.init_from))).run
        keys = self.SHAPING.intersection(auto_keys(self)) if source.model == self.model else ()
        return coverage, {key: getattr(source, key) for key in keys}

    def make_trainer(self, cache: "Cache", kernels: "Kernels", ranks: "Ranks") -> "Trainer":
        from nerfcore.methods.field.trainer import FieldTrainer

        return FieldTrainer(cache, self, kernels, ranks)

    def fuse(self, models: list[Path], plan: "Plan", cache: "Cache", path: Path) -> dict[str, int]:
        from nerfcore.formats.field_file import open_field, write_fused_field

        write_fused_field(path, [open_field(model) for model in models], plan.record)
        return {}

    @classmethod
    def open_renderer(cls, model: Path, kernels: "Kernels", training: Record) -> "Renderer":
        from nerfcore.methods.field.renderer import open_field_renderer

        return open_field_renderer(model, kernels)

    @classmethod
    def defaults(cls, given: Keys, edition: int) -> Keys:
        keys = super().defaults(given, edition)
        if given.get("init_from") and edition > 1 and issubclass(cls, HashGridKeys):
            # They then take the source's numbers, which may have been `auto` too.
            keys |= dict.fromkeys(("hash_log2_size", "hash_resolution", "sh_degree"), "auto")
        return keys


@register("hashgrid")
class HashGridMethod(HashGridKeys, FieldMethod):
    SHAPING: ClassVar = FieldRun.SHAPING.union(HashGridKeys.model_fields)
    SIZING: ClassVar = FieldRun.SIZING | {"hash_log2_size"}
    editions = presets.HASHGRID

    def fits_one_job(self, coverage: Coverage, memory_bytes: int) -> bool:
        sized = self.sized(coverage)
        return (
            sized.hash_log2_size >= wanted_hash_size(coverage)
            and sized.memory_bytes() <= memory_bytes
            and super().fits_one_job(coverage, memory_bytes)
        )

    def make_field(self) -> "Field":
        from nerfcore.methods.field.hashgrid import HashGridField

        return HashGridField(self)


@register("mlp")
class MlpMethod(MlpKeys, FieldMethod):
    SHAPING: ClassVar = FieldRun.SHAPING.union(MlpKeys.model_fields)
    editions = presets.MLP
    published_steps = 50_000

    def make_field(self) -> "Field":
        from nerfcore.methods.field.mlp import MlpField

        return MlpField(self)


@register("dynamic")
class DynamicMethod(HashGridKeys, MlpKeys, FieldMethod):
    SHAPING: ClassVar = HashGridMethod.SHAPING | MlpMethod.SHAPING | {"canonical"}
    editions = presets.DYNAMIC
    published_steps = 30_000

    canonical: Literal["hashgrid", "mlp"] = pydantic.Field(
        "hashgrid", description="The field that moves"
    )
    deformation_lr: float = pydantic.Field(1e-3, gt=0, description="Of the deformation network")

    @classmethod
    def defaults(cls, given: Keys, edition: int) -> Keys:
        keys = super().defaults(given, edition)
        if (
            given.get("canonical") == "mlp"
        ):  # the rate that suits a hash table breaks a deep network
            of_mlp = MlpMethod.defaults(given, edition)
            keys |= {k: of_mlp[k] for k in ("lr", "target_samples", "march_steps") if k in of_mlp}
        return keys

    def make_field(self) -> "Field":
        from nerfcore.methods.field.dynamic import DynamicField
        from nerfcore.methods.field.hashgrid import HashGridField
        from nerfcore.methods.field.mlp import MlpField

        canonical = HashGridField(self) if self.canonical == "hashgrid" else MlpField(self)
        return DynamicField(canonical, self.deformation_lr / self.lr)


@register("voxels")
class VoxelMethod(FieldMethod):
    editions = presets.VOXELS

    voxel_resolution: int = pydantic.Field(
        512, ge=4, le=1024, description="Voxels a side, at the end"
    )

    @pydantic.model_validator(mode="after")
    def _fits(self) -> Self:
        side, rest = divmod(self.voxel_resolution, 2**self.progressive_resolution)
        if rest or not 2 <= side <= 256:
            raise ValueError(
                "The grid starts dense, at `voxel_resolution` halved `progressive_resolution` "
                "times: make that a whole number from 2 to 256"
            )
        if self.precision != "fp32":
            raise ValueError("Voxels have no network for `precision` to apply to: remove it")
        return self

    @classmethod
    def defaults(cls, given: Keys, edition: int) -> Keys:
        """The grid doubles by the schedule, also from another model's."""
        return super().defaults(given | {"init_from": None}, edition)

    def memory_bytes(self) -> int:
        start = (self.voxel_resolution >> self.progressive_resolution) ** 3
        return super().memory_bytes() + _COPIES * 128 * max(start, self.voxel_resolution**3 // 8)

    def make_field(self) -> "Field":
        from nerfcore.methods.field.voxels import VoxelField

        return VoxelField(self.voxel_resolution, self.progressive_resolution)
