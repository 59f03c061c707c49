"""A scene's keys."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nerfcore.config.base import Settings

# The keys that each stage reads.
STAGE_KEYS = {
    "builtin": ["builtin"],
    "ingest": [
        *("poses", "images", "masks", "alpha", "intrinsics", "triangulate"),
        *("video_fps", "max_frames"),
    ],
    "features": ["feature_size", "max_features"],
    "matches": ["matcher"],
    "map": ["mapper", "gps"],
    "import": [],
    "cache": ["max_size"],
}


class SceneSettings(Settings):
    poses: Literal["auto", "estimate", "colmap", "blender", "transforms", "llff", "meganerf"] = (
        Field("auto", description="`estimate` ignores poses that came with the capture")
    )
    images: str | None = Field(
        None, min_length=1, description="The sub-folder of the photos, such as `images_4`"
    )
    masks: Literal["auto", "inverted", "none"] = Field(
        "auto", description="Black in a mask means ignore; with `inverted`, white does"
    )
    alpha: Literal["empty", "ignore"] = Field("empty", description="What transparency means")
    video_fps: float = Field(3, gt=0, description="Frames kept a second; more of a short clip")
    max_frames: int = Field(300, ge=3, description="Of each video")
    max_size: int = Field(
        1600, ge=16, description="Longest side for training and scoring. Nothing is enlarged"
    )
    intrinsics: Literal["device", "folder", "photo"] = Field(
        "device", description="Which photos of one size share a camera"
    )
    feature_size: int = Field(1600, ge=128, description="Longest side for finding features")
    max_features: int = Field(4096, ge=256, description="SIFT features a photo")
    matcher: Literal["auto", "exhaustive", "sequential", "gps", "similarity"] = Field(
        "auto", description="Which pairs of photos are matched"
    )
    mapper: Literal["auto", "incremental", "global"] = Field(
        "auto", description="The mapper to try first. `auto`: global, above 150 photos"
    )
    gps: bool = Field(True, description="Whether estimated poses are aligned with the photos' GPS")
    triangulate: bool = Field(True, description="Find starting points for poses that bring none")
    photos_per_job: int = Field(
        250, ge=1, le=1000, description="Larger scenes' features, matches and cache are split"
    )


class Scene(SceneSettings):
    path: str | None = Field(None, min_length=1, description="The capture's folder, or a video")
    builtin: Literal["still-life", "moving"] | None = Field(
        None,
        description="In place of `path`: photograph a built-in scene, `still-life` or `moving`",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.builtin is None):
            raise ValueError("Give the scene a `path` or a `builtin`, but not both")
        return self
