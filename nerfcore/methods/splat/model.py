"""A set of splats."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from nerfcore.kernels import layout


@dataclass(frozen=True, eq=False)
class Splats:
    """Named views into `parameters`, laid out as in kernels/layout.py. They can be written to."""

    parameters: Tensor
    degree: int

    @classmethod
    def from_parts(
        cls,
        means: Tensor,
        log_scales: Tensor,
        rotations: Tensor,
        opacity_logits: Tensor,
        harmonics: Tensor,
    ) -> Self:
        degree = round(harmonics.shape[1] ** 0.5) - 1
        parameters = means.new_zeros(len(means), layout.padded_columns(degree), dtype=torch.float32)
        splats = cls(parameters, degree)
        splats.means.copy_(means)
        splats.log_scales.copy_(log_scales)
        splats.rotations.copy_(rotations)
        splats.opacity_logits.copy_(opacity_logits)
        splats.harmonics.copy_(harmonics)
        return splats

    def parts(self) -> dict[str, Tensor]:
        names = "means", "log_scales", "rotations", "opacity_logits", "harmonics"
        return {name: getattr(self, name) for name in names}

    def __len__(self) -> int:
        return self.parameters.shape[0]

    @property
    def means(self) -> Tensor:
        return self.parameters[:, layout.MEAN]

    @property
    def log_scales(self) -> Tensor:
        return self.parameters[:, layout.LOG_SCALE]

    @property
    def rotations(self) -> Tensor:
        return self.parameters[:, layout.ROTATION]

    @property
    def opacity_logits(self) -> Tensor:
        return self.parameters[:, layout.OPACITY_LOGIT]

    @property
    def harmonics(self) -> Tensor:
        """(N, coefficients, 3)"""
        stored = self.parameters[:, layout.HARMONICS : layout.columns(self.degree)]
        return stored.view(len(self), layout.coefficients(self.degree), 3)
