"""The keys of splats. The defaults are the published recipe."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from nerfcore.config.auto import OrAuto
from nerfcore.config.run import Run

CORRECTIONS = "exposure", "refine_cameras"


class SplatRun(Run):
    SIZING: ClassVar = Run.SIZING | {"max_gaussians"}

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
        "signed", description="Classic: how the pixels' view-space gradients are summed"
    )
    densify_threshold: float | None = Field(
        None,
        gt=0,
        description="Classic: the gradient that densifies. Unset: 2e-4, or 8e-4 if absolute",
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
    geometry: bool = Field(False, description="Train for true surfaces as well as for renders")
    geometry_weight: float = Field(
        0.03, gt=0, description="Of that loss. More gives cleaner surfaces and a lower PSNR"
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
        lacks_coarse = self.strategy == "segments" and not self.coarse_steps
        if lacks_coarse and (keys := self.changed(CORRECTIONS)):
            raise ValueError(
                f"With `{min(keys)}`, each segment would correct the photos its own way, and the "
                "borders would show: remove it, or remove `coarse_steps: 0`"
            )
        return self
