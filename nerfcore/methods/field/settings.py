"""The keys of radiance fields. The defaults are the published recipes."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field, field_validator

from nerfcore.config.auto import AUTO, OrAuto
from nerfcore.config.base import Settings
from nerfcore.config.run import Run


class FieldRun(Run):
    # A model to start from must agree in these, since they decide the shapes of its parts.
    SHAPING: ClassVar = frozenset({"model", "sampler", "grid_resolution"})

    steps: Annotated[int, OrAuto(1)] = Field(
        20_000, description="Batches. Schedules stretch to fit"
    )
    segment_overlap: float = Field(0.1, ge=0, le=1, description="Wider, to blend over")
    target_samples: int = Field(
        1 << 18, ge=256, description="The batch's rays adapt to give this many samples"
    )
    batch_size: int | None = Field(None, ge=1, description="A fixed number of rays instead")
    lr: float = Field(1e-2, gt=0, description="Cut to a third at 50%, 75% and 90% of the steps")
    sampler: Literal["grid", "proposal", "dense"] = Field(
        "grid", description="How samples are placed. `dense` marches without skipping"
    )
    grid_resolution: int = Field(128, ge=4, le=512, description="Occupancy cells a side and level")
    march_steps: Annotated[int, OrAuto(8, 65536)] = Field(
        1024, description="Along the main cube's diagonal"
    )
    early_stop: float = Field(
        1e-4, ge=0, lt=1, description="The transmittance at which a marched ray ends"
    )
    alpha_threshold: float = Field(
        1e-3, ge=0, lt=1, description="With `grid`, samples with a lower alpha are dropped"
    )
    ray_samples: int = Field(
        48, ge=4, description="With `proposal`. The proposals take 16/3 and 2 times as many"
    )
    distortion_weight: float = Field(
        2e-3, ge=0, description="Of the loss that compacts each ray, from half-way on"
    )
    depth_weight: float = Field(
        0, ge=0, description="Of the loss that keeps each ray near the depth of the scene's points"
    )
    input_sampling: Literal["pipelined", "synchronous"] = Field(
        "pipelined", description="Whether batches are drawn ahead. Both give the same ones"
    )
    precision: Literal["fp32", "bf16", "fp16"] = Field(
        "fp32", description="Of the networks in training. `fp16` scales the loss"
    )
    gradient_checkpointing: bool = Field(
        False, description="Recompute the field in the backward pass, to save memory"
    )

    @field_validator("gradient_accumulation")
    @classmethod
    def _has_no_buckets(cls, variant: str) -> str:
        if variant == "bucketed":
            raise ValueError("Only splats have buckets: use `butterfly`, `serialized` or `auto`")
        return variant

    def unlike(self, source: "FieldRun") -> str | None:
        """The keys of a model that keep this run from starting from it."""
        keys = ["model"] if source.model != self.model else sorted(self.SHAPING)
        # An `auto` key takes the source's number. One of the source's is checked when it has one.
        pairs = {key: (getattr(source, key), getattr(self, key)) for key in keys}
        differing = [key for key, pair in pairs.items() if pair[0] != pair[1] and AUTO not in pair]
        return ", ".join(f"`{key}: {getattr(source, key)}`" for key in differing) or None

    @property
    def max_rays(self) -> int:
        """Of a batch."""
        per_ray = self.ray_samples if self.sampler == "proposal" else 4
        return self.batch_size or max(16, self.target_samples // per_ray)


class HashGridKeys(Settings):
    hash_levels: int = Field(16, ge=1, le=64, description="Of two features each")
    hash_log2_size: Annotated[int, OrAuto(8, 24)] = Field(
        19, description="Entries a level, as a power of two"
    )
    hash_resolution: Annotated[int, OrAuto(16, 65536)] = Field(
        4096, description="Of the finest level"
    )
    sh_degree: Annotated[int, OrAuto(0, 3)] = Field(
        3, description="Highest degree of the harmonics that encode the view's direction"
    )


class MlpKeys(Settings):
    mlp_depth: int = Field(8, ge=1, description="Hidden layers")
    mlp_width: int = Field(256, ge=2, description="Units a layer")
