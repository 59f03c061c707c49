"""Instant-NGP (Müller et al., 2022), and its small relative that proposes samples."""

import torch
from torch import Tensor, nn

from nerfcore.kernels.backends import kernels_for
from nerfcore.kernels.cuda.fields import CudaFieldKernels
from nerfcore.kernels.cuda.hash_field import CudaHashField
from nerfcore.kernels.hash_field import HashField, HashFieldGradients, Network
from nerfcore.kernels.layout import coefficients
from nerfcore.kernels.torch_maths import harmonic_basis
from nerfcore.methods.field.base import Field, Group, density_from
from nerfcore.methods.field.layers import HashEncoding, SmallMlp, gradient_of
from nerfcore.methods.field.settings import HashGridKeys

_WIDTH, _FEATURES = 64, 16


class HashGridField(Field):
    def __init__(self, keys: HashGridKeys) -> None:
        super().__init__()
        self.encoding = HashEncoding(keys.hash_levels, keys.hash_log2_size, keys.hash_resolution)
        self.geometry = SmallMlp([self.encoding.width, _WIDTH, _FEATURES])
        self._degree = keys.sh_degree
        self.color = SmallMlp([_FEATURES + coefficients(self._degree), _WIDTH, _WIDTH, 3])

    def fused(self) -> CudaHashField | None:
        """The field in a GPU's fused kernels. They are float32, and take up to 16 levels."""
        if type(self) is not HashGridField:  # they would ignore what a subclass overrides
            return None
        encoding, geometry, color = self.encoding, self.geometry, self.color
        table = encoding.table
        kernels = kernels_for(table)
        if not isinstance(kernels, CudaFieldKernels) or torch.is_autocast_enabled(
            table.device.type
        ):
            return None
        networks = Network(geometry.widths, geometry.weights), Network(color.widths, color.weights)
        field = HashField(encoding.active, table, *networks)
        return CudaHashField(kernels, field) if CudaHashField.suits(field) else None

    def gradients(self) -> HashFieldGradients:
        parameters = self.encoding.table, self.geometry.weights, self.color.weights
        return HashFieldGradients(*map(gradient_of, parameters))

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        if not torch.is_grad_enabled() and (fused := self.fused()):
            return fused.density(points.float())
        return density_from(self.geometry(self.encoding(points))[0] - 1)

    def encode_directions(self, directions: Tensor) -> Tensor:
        return harmonic_basis(directions, self._degree)

    def forward(self, points: Tensor, times: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.geometry(self.encoding(points))
        return self.color(torch.cat([features, views])).sigmoid(), density_from(features[0] - 1)

    def coarsen(self, halvings: int) -> bool:
        self.encoding.coarsen(halvings)
        return False

    def groups(self) -> list[Group]:
        networks = Group([self.geometry.weights, self.color.weights])
        return [Group([self.encoding.table], sparse=True), networks]


class ProposalField(nn.Module):
    """Density alone. It ignores time, and so learns where a moving scene ever is."""

    def __init__(self, finest: int) -> None:
        super().__init__()
        self.encoding = HashEncoding(levels=5, log2_size=17, finest=finest)
        self.network = SmallMlp([self.encoding.width, 16, 1])

    def density(self, points: Tensor, times: Tensor) -> Tensor:
        return density_from(self.network(self.encoding(points))[0] - 1)
