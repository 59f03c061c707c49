"""The keys of every run, and those of splats. The defaults are the published recipe."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from nerfcore.config.auto import OrAuto
from nerfcore.config.base import Settings

_SEGMENT_KEYS = "segments", "segment_overlap", "segment_strategy"


class Run(Settings):
    """The keys of every model family."""

    # They change the times but not the model, so checkpoints outlive them.
    TIMED: ClassVar = frozenset(
        {"nodes", "ranks_per_node", "segment_strategy", "balance_pixels", "redistribute"}
        | {"gradient_accumulation", "balancing_threshold", "input_sampling"}
    )
    # They are not even what anyone measures.
    OPERATIONAL: ClassVar = frozenset(
        {"scenes", "device", "checkpoint_every", "cache_memory_mb", "tensorboard", "profile"}
    )

    model: Literal["splat", "hashgrid", "voxels", "mlp", "dynamic"] = Field(
        "splat", description="What is trained"
    )
    preset: Literal["full", "quick", "paper"] = Field("full", description="Other keys override it")
    scenes: tuple[str, ...] | None = Field(
        None, min_length=1, description="The scenes to run on; all, if left out"
    )
    strategy: Literal["single", "ddp", "grendel", "segments"] = Field(
        "single", description="How the work is spread"
    )
    nodes: int = Field(
        1, ge=1, le=4096, description="Machines. Without a cluster, this one does it all"
    )
    ranks_per_node: int = Field(1, ge=1, le=256, description="Processes on each: one for each GPU")
    segments: int = Field(
        1, ge=1, le=4096, description="Cells. With `strategy: segments`, 4 unless set"
    )
    segment_overlap: float = Field(
        0.05, ge=0, le=1, description="Trained beyond a cell's borders, as a share of its side"
    )
    segment_strategy: Literal["ddp", "grendel"] | None = Field(
        None, description="Of a segment on several ranks. Unset: `grendel` for splats, else `ddp`"
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where to compute")
    seed: int = Field(0, ge=0, description="Decides every random draw")
    steps: Annotated[int, OrAuto(1)] = Field(
        30_000,
        description="Views for splats, and batches for fields. Schedules stretch to fit",
    )
    checkpoint_every: Annotated[int, OrAuto(1)] = Field(
        1000, description="Steps between checkpoints"
    )
    cache_memory_mb: int = Field(2048, ge=1, description="Most MiB of pixels held in memory")
    progressive_resolution: int = Field(
        0, ge=0, le=8, description="Start this many halvings coarser, and double evenly"
    )
    progressive_until: float | None = Field(
        None, gt=0, lt=1, description="When that ends, as a share of `steps`. Unset: 1/3"
    )
    init_from: str | None = Field(
        None, min_length=1, description="Start from this run's model on the scene, or this file"
    )
    tensorboard: bool = Field(False, description="Log to the run's `tensorboard/`")
    profile: bool = Field(False, description="Write a torch.profiler trace to `trace.json`")
    gradient_accumulation: Literal["auto", "atomic", "serialized", "butterfly", "bucketed"] = Field(
        "auto", description="How a GPU adds up gradients. `auto` times the others"
    )
    balancing_threshold: int | None = Field(
        None, ge=0, le=32, description="Fewer lanes than this use atomics. Unset: found by timing"
    )

    @model_validator(mode="after")
    def _spread_as_it_can_be(self) -> Self:
        if self.strategy == "single" and self.world_size > 1:
            raise ValueError("Several ranks need a `strategy`: set it to `ddp` or `grendel`")
        if self.strategy != "segments" and (keys := self.changed(_SEGMENT_KEYS)):
            raise ValueError(f"`{min(keys)}` needs `strategy: segments`: set that, or remove it")
        if "grendel" in (self.strategy, self.segment_strategy) and self.model != "splat":
            raise ValueError("`grendel` shards splats: for a field, use `ddp` or `segments`")
        return self

    @property
    def world_size(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def rank_strategy(self) -> str:
        """How one job's ranks share its work."""
        if self.strategy != "segments":
            return self.strategy
        usual = "grendel" if self.model == "splat" else "ddp"
        return self.segment_strategy or (usual if self.world_size > 1 else "single")

    def partition_settings(self) -> dict[str, Any]:
        """What decides the cells and their views."""
        return {"splats": self.model == "splat", **self.changed(("segments", "segment_overlap"))}

    def identity(self) -> dict[str, Any]:
        """What decides the trained model."""
        keys = type(self).model_fields.keys() - self.OPERATIONAL - self.TIMED - {"preset"}
        return self.changed(keys if self.strategy == "segments" else keys - {"strategy"})

    def timed(self) -> dict[str, Any]:
        """What else decides how long it takes."""
        return self.changed(type(self).model_fields.keys() & {"strategy", *self.TIMED})


class SplatRun(Run):
    batch_size: int = Field(1, ge=1, description="Views in each update")
    batch_scaling: Literal["sqrt", "linear", "none"] = Field(
        "sqrt", description="How Adam follows the batch size. The others are for comparison"
    )
    balance_pixels: bool = Field(True, description="Grendel: cut the pixels by measured times")
    redistribute: bool = Field(True, description="Grendel: even out the shards after densifying")
    sh_degree: int = Field(3, ge=0, le=3, description="Highest degree of the harmonics")
    max_gaussians: Annotated[int, OrAuto(1)] = Field(
        3_000_000, description="A hard cap, the starting cloud included"
    )
    random_points: Annotated[int, OrAuto(1)] = Field(
        100_000, description="Size of the starting cloud where the scene has no points"
    )
    seed_points: Annotated[int, OrAuto(0)] = Field(
        0, description="Add up to so many to the start, where the photos show something"
    )
    densify: Literal["classic", "error", "mcmc", "none"] = Field(
        "classic",
        description="`classic` goes by a threshold, `error` fills the cap, `none` keeps the start",
    )
    densify_every: Annotated[int, OrAuto(1)] = Field(
        100, description="Steps between densifications; fewer in runs under 2,000 steps"
    )
    densify_until: float | None = Field(
        None, gt=0, le=1, description="As a share of `steps`. Unset: 1/2, or 5/6 for `mcmc`"
    )
    densify_gradient: Literal["signed", "absolute"] = Field(
        "signed", description="Classic: how the pixels' pulls on a splat are summed"
    )
    densify_threshold: float | None = Field(
        None, gt=0, description="Classic: the pull that densifies. Unset: 2e-4, or 8e-4 if absolute"
    )
    densify_paced: bool = Field(
        False, description="Classic: share the room under the cap among all densifications"
    )
    opacity_resets: int = Field(4, ge=0, description="Classic: resets while densifying")
    prune_weight: float = Field(
        0,
        ge=0,
        description="Drop a splat that gives fewer pixels than this, where seen. Not `mcmc`",
    )
    sparse_adam: bool = Field(
        False, description="Step only what a view touched, which allows culling"
    )
    shared_sh_moment: bool = Field(
        False, description="A splat's higher harmonics share one Adam moment: half the memory"
    )
    morton_order: bool = Field(
        False, description="Sort the start in space, so that a step reads less memory"
    )
    exposure: bool = Field(
        False, description="Fit each training photo's exposure and white balance"
    )
    refine_cameras: bool = Field(False, description="Fit a small correction to each training pose")
    antialiased: bool = Field(False, description="Fade splats as far as dilation widens them")
    ssim_weight: float = Field(0.2, ge=0, le=1, description="The rest of the loss is L1")
    momentum: float = Field(0.9, ge=0, lt=1, description="Adam's β₁")
    position_lr: float = Field(1.6e-4, gt=0, description="At the start, in scene extents")
    position_lr_final: float = Field(1.6e-6, gt=0, description="At the end, in scene extents")
    scale_lr: float = Field(5e-3, ge=0, description="Of log scales")
    rotation_lr: float = Field(1e-3, ge=0, description="Of quaternions")
    opacity_lr: float = Field(0.05, ge=0, description="Of opacity logits")
    color_lr: float = Field(2.5e-3, ge=0, description="Of the constant harmonic")
    sh_lr: float = Field(1.25e-4, ge=0, description="Of the higher harmonics")
    rate_decay: float = Field(
        1, gt=0, le=1, description="Over the second half, those five rates fall to this share"
    )

    @model_validator(mode="after")
    def _corrections_have_one_reference(self) -> Self:
        if self.strategy == "segments" and (keys := self.changed(("exposure", "refine_cameras"))):
            raise ValueError(
                f"With `{min(keys)}`, each segment would correct the photos its own way, and the "
                "borders would show: remove it, or use `strategy: grendel`"
            )
        return self
