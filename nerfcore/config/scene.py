"""A scene's keys."""

from typing import Literal, Self

from pydantic import Field, model_validator

from nerfcore.config.base import Settings

# The keys that each stage reads.
STAGE_KEYS = {
    "builtin": ["builtin"],
    "ingest": ["poses"],
    "features": ["feature_size", "max_features"],
    "matches": ["matcher"],
    "map": ["mapper"],
    "import": [],
    "cache": ["max_size"],
}


class SceneSettings(Settings):
    poses: Literal["auto", "estimate"] = Field(
        "auto", description="`estimate` ignores poses that came with the capture"
    )
    max_size: int = Field(
        1600, ge=16, description="Longest side for training and scoring. Nothing is enlarged"
    )
    feature_size: int = Field(1600, ge=128, description="Longest side for finding features")
    max_features: int = Field(4096, ge=256, description="SIFT features a photo")
    matcher: Literal["auto", "exhaustive", "sequential"] = Field(
        "auto", description="Which pairs are matched. `auto`: all, up to 150 photos"
    )
    mapper: Literal["incremental", "global"] = Field(
        "incremental", description="The mapper to try first"
    )


class Scene(SceneSettings):
    path: str | None = Field(None, min_length=1, description="The capture's folder")
    builtin: Literal["still-life", "moving"] | None = Field(
        None,
        description="In place of `path`: photograph a built-in scene, `still-life` or `moving`",
    )

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.path is None) == (self.builtin is None):
            raise ValueError("Give the scene a `path` or a `builtin`, but not both")
        return self
