"""Every operation in plain torch, differentiated by autograd: the oracle, never the training path.

It follows the dtype of its inputs, so float64 in gives a float64 reference.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import conv2d

from nerfcore.geometry.camera import Camera
from nerfcore.kernels import layout
from nerfcore.kernels.constants import real
from nerfcore.kernels.frustum import frustum_planes
from nerfcore.kernels.interface import (
    AdamStep,
    AgreementRule,
    BatchTally,
    Bins,
    Color,
    Gaussians,
    Listing,
    Raster,
    Tally,
    Target,
    dilation,
)
from nerfcore.kernels.reference_fields import ReferenceFieldKernels
from nerfcore.kernels.torch_maths import harmonic_basis, rotation_matrices

_PATCH = 16  # pixels a side that are blended at once, to bound memory


class ReferenceKernels(ReferenceFieldKernels):
    name = description = "reference"
    device = torch.device("cpu")

    def memory_pressure(self) -> float:
        return 0.0

    def save_memory(self) -> bool:
        return False

    def tuning_is_due(self) -> bool:
        return False

    def allow_tuning(self, now: bool) -> None:
        pass

    def accumulation(self) -> str | None:
        return None

    def bounding_spheres(
        self, splats: Tensor, spheres: Tensor, indices: Tensor | None = None
    ) -> None:
        own = slice(None) if indices is None else indices
        largest = splats[own, layout.LOG_SCALE].amax(1, keepdim=True)
        spheres[:, own] = torch.cat([splats[own, layout.MEAN], largest], 1).T

    def cull(self, spheres: Tensor, cameras: Sequence[Camera]) -> Tensor:
        terms = torch.cat([spheres[:3], spheres[3:].exp(), torch.ones_like(spheres[3:])]).double()
        seen = torch.zeros(spheres.shape[1], dtype=torch.bool)
        for planes in frustum_planes(cameras):
            seen |= ~(torch.from_numpy(planes) @ terms < 0).any(0)
        return seen.nonzero()[:, 0]

    def project(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> Tensor:
        splats = splats if indices is None else splats[indices]
        parts = (
            splats[:, layout.MEAN],
            splats[:, layout.ROTATION],
            splats[:, layout.LOG_SCALE].exp(),
        )
        opacities, colors = splats[:, layout.OPACITY_LOGIT].sigmoid(), splats[:, layout.HARMONICS :]
        return self.project_gaussians(
            Gaussians(*parts, opacities, colors), camera, degree, antialiased
        )

    def project_pieces(
        self,
        splats: Tensor,
        cameras: Sequence[Camera],
        pieces: Sequence[tuple[int, range]],
        degree: int,
        antialiased: bool = False,
    ) -> tuple[Tensor, Listing]:
        views = [self.project(splats, camera, degree, None, antialiased) for camera in cameras]
        lists = []
        for slot, rows in pieces:
            y, radius = (views[slot][:, pair][:, 1] for pair in (layout.CENTER, layout.RADII))
            overlaps = (radius > 0) & (y + radius > rows.start) & (y - radius < rows.stop)
            lists.append((slot, overlaps.nonzero()[:, 0]))
        counts = [len(indices) for _, indices in lists]
        projected = torch.cat([views[slot][indices] for slot, indices in lists])
        return projected, Listing(counts, degree, (cameras, antialiased, views, lists))

    def project_pieces_backward(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        d_splats: Tensor,
        tally: BatchTally | None = None,
    ) -> None:
        cameras, antialiased, views, lists = listing.saved
        d_views = [torch.zeros_like(view) for view in views]
        for (slot, indices), part in zip(lists, d_projected.split(listing.counts), strict=True):
            d_views[slot][indices] += part
        for camera, view, d_view in zip(cameras, views, d_views, strict=True):
            given = camera, listing.degree, d_view, d_splats
            self.project_backward(splats, *given, None, antialiased)
            if tally:
                self.tally_view(tally.tally, view, d_view, tally.columns, tally.factors(camera))

    def project_pieces_update(
        self,
        splats: Tensor,
        listing: Listing,
        d_projected: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        tally: BatchTally | None = None,
    ) -> None:
        gradient = torch.zeros_like(splats)
        self.project_pieces_backward(splats, listing, d_projected, gradient, tally)
        self.adam(splats, gradient, *moments, step)

    def project_gaussians(
        self, gaussians: Gaussians, camera: Camera, degree: int, antialiased: bool = False
    ) -> Tensor:
        means, quats, scales, opacities, colors = gaussians
        view = means.new_tensor(camera.rotation)
        focal = means.new_tensor([camera.fx, camera.fy])
        size = means.new_tensor([camera.width, camera.height])
        points = means @ view.T + means.new_tensor(camera.translation)
        depth = points[:, 2:].clamp(min=camera.near)
        tangent = points[:, :2] / depth
        center = focal * tangent + means.new_tensor([camera.cx, camera.cy])

        limit = layout.JACOBIAN_LIMIT * size / 2 / focal
        identity = torch.eye(2, dtype=means.dtype).expand(len(means), 2, 2)
        jacobian = torch.cat([identity, -tangent.clamp(-limit, limit)[:, :, None]], 2)
        to_projected = (focal / depth)[:, :, None] * jacobian @ view
        covariance = (
            to_projected @ _covariances(quats, scales) @ to_projected.mT
            + dilation(camera) * identity
        )
        conic = torch.linalg.inv(covariance)[:, [0, 0, 1], [0, 1, 1]]

        opacity = opacities[:, None]
        if antialiased:
            share = (covariance - dilation(camera) * identity).det() / covariance.det()
            opacity = opacity * share.clamp(min=real("kLeastAreaShare")).sqrt()[:, None]
        level = 2 * (opacity / layout.MIN_ALPHA).clamp(min=1).log() + real("kFootprintSlack")
        radii = (level * covariance.diagonal(dim1=1, dim2=2)).sqrt().detach()
        color = _view_colors(means, colors, camera, degree)
        projected = torch.cat([center, conic, opacity, color, depth.detach(), radii], 1)
        on_image = ((center + radii > 0) & (center - radii < size)).all(1, keepdim=True)
        return projected * (on_image & (depth > camera.near) & (opacity >= layout.MIN_ALPHA))

    def project_gaussians_backward(
        self,
        gaussians: Gaussians,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        antialiased: bool = False,
    ) -> Gaussians:
        leaves = Gaussians(*(part.detach().requires_grad_() for part in gaussians))
        projected = self.project_gaussians(leaves, camera, degree, antialiased)
        return Gaussians(
            *torch.autograd.grad(projected, leaves, d_projected, materialize_grads=True)
        )

    def project_backward(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
        antialiased: bool = False,
    ) -> None:
        leaf = splats.detach().requires_grad_()
        d_splats += torch.autograd.grad(
            self.project(leaf, camera, degree, indices, antialiased), leaf, d_projected
        )[0]

    def project_update(
        self,
        splats: Tensor,
        camera: Camera,
        degree: int,
        d_projected: Tensor,
        moments: tuple[Tensor, Tensor],
        step: AdamStep,
        indices: Tensor | None = None,
        spheres: Tensor | None = None,
        antialiased: bool = False,
    ) -> None:
        gradient = torch.zeros_like(splats)
        self.project_backward(splats, camera, degree, d_projected, gradient, indices, antialiased)
        self.adam(splats, gradient, *moments, step, indices)
        if spheres is not None:
            self.bounding_spheres(splats, spheres, indices)

    def tally_view(
        self,
        tally: Tally,
        projected: Tensor,
        d_projected: Tensor,
        columns: slice,
        factors: tuple[float, float, float],
        indices: Tensor | None = None,
    ) -> None:
        own = slice(None) if indices is None else indices
        tally.gradient[own] += (d_projected[:, columns] * projected.new_tensor(factors[:2])).norm(
            dim=1
        )
        tally.views[own] += projected[:, layout.OPACITY] > 0
        tally.weight[own] += factors[2] * d_projected[:, layout.WEIGHT]

    def bin(self, projected: Tensor, width: int, rows: range) -> Bins:
        return Bins(projected, width, rows, _patches(projected, width, rows))

    def blend(self, bins: Bins, background: Color) -> Raster:
        colors = bins.projected[:, layout.COLOR]
        behind = colors.new_tensor(background)
        image = self.blend_features(bins, colors - behind) + behind
        return Raster(image, bins.projected, (bins, colors - behind))

    def rasterize(self, projected: Tensor, width: int, rows: range, background: Color) -> Raster:
        return self.blend(self.bin(projected, width, rows), background)

    def rasterize_backward(self, raster: Raster, d_image: Tensor, absgrad: bool = True) -> Tensor:
        bins, colors = raster.saved
        d_projected, d_colors = self.blend_features_backward(
            bins, colors, raster.image, d_image, True
        )
        d_projected[:, layout.COLOR] = d_colors
        return d_projected

    def blend_features(self, bins: Bins, features: Tensor) -> Tensor:
        image = features.new_empty(len(bins.rows), bins.width, features.shape[1])
        for window, pixels, chosen in bins.tiles:
            splats = bins.projected[chosen]
            weights = _weights(splats, splats[:, layout.CENTER] - pixels[:, :, None])
            image[window] = weights @ features[chosen]
        return image

    def blend_features_backward(
        self, bins: Bins, features: Tensor, image: Tensor, d_image: Tensor, absgrad: bool
    ) -> tuple[Tensor, Tensor]:
        d_projected, d_features = torch.zeros_like(bins.projected), torch.zeros_like(features)
        for window, pixels, chosen in bins.tiles:
            splats, values = (
                bins.projected[chosen].requires_grad_(),
                features[chosen].requires_grad_(),
            )
            offsets = splats[:, layout.CENTER] - pixels[:, :, None]
            weights = _weights(splats, offsets)
            d_splats, d_values, d_offsets = torch.autograd.grad(
                weights @ values, (splats, values, offsets), d_image[window]
            )
            d_splats[:, layout.WEIGHT] = weights.detach()[d_image[window].any(2)].sum(0)
            d_splats[:, layout.ABSGRAD] = d_offsets.abs().sum((0, 1))
            d_projected[chosen] += d_splats
            d_features[chosen] += d_values
        return d_projected, d_features

    def planes(self, splats: Tensor, camera: Camera, indices: Tensor | None = None) -> Tensor:
        splats = splats if indices is None else splats[indices]
        offsets = splats[:, layout.MEAN] - splats.new_tensor(camera.center)
        blur = dilation(camera) / (camera.fx * camera.fy) * offsets.square().sum(1)
        covariances = _covariances(splats[:, layout.ROTATION], splats[:, layout.LOG_SCALE].exp())
        normals: Tensor = torch.linalg.solve(
            covariances + blur[:, None, None] * torch.eye(3), offsets
        )
        normals = normals / (normals * offsets).sum(1, keepdim=True)
        return normals @ splats.new_tensor(camera.rotation.T @ camera.unprojection)

    def planes_backward(
        self,
        splats: Tensor,
        camera: Camera,
        d_planes: Tensor,
        d_splats: Tensor,
        indices: Tensor | None = None,
    ) -> None:
        leaf = splats.detach().requires_grad_()
        d_splats += torch.autograd.grad(self.planes(leaf, camera, indices), leaf, d_planes)[0]

    def median_planes(self, bins: Bins, planes: Tensor) -> tuple[Tensor, Tensor]:
        values = planes.new_zeros(len(bins.rows), bins.width)
        medians = torch.full(values.shape, -1, dtype=torch.int32)
        for window, pixels, chosen in (patch for patch in bins.tiles if len(patch[2])):
            splats = bins.projected[chosen]
            weights = _weights(splats, splats[:, layout.CENTER] - pixels[:, :, None])
            is_met = (weights > 0) & (1 - weights.cumsum(2) + weights > layout.MEDIAN_TRANSMITTANCE)
            last, found = is_met.cumsum(2).argmax(2, keepdim=True), is_met.any(2)
            values[window] = found * _planes_at(planes[chosen], pixels).gather(2, last)[..., 0]
            medians[window] = torch.where(found, chosen[last[..., 0]], -1)
        return values, medians

    def agreement(
        self, bins: Bins, planes: Tensor, depths: Tensor, rule: AgreementRule
    ) -> tuple[Tensor, Tensor, Tensor]:
        leaves = bins.projected.detach().requires_grad_(), planes.detach().requires_grad_()
        image = torch.zeros_like(depths)
        for window, pixels, chosen in bins.tiles:
            splats, own = leaves[0][chosen], depths[window][..., None]
            weights = _weights(splats, splats[:, layout.CENTER] - pixels[:, :, None]) * (own > 0)
            ratios = _planes_at(leaves[1][chosen], pixels) * own
            near = weights * (1 + ((ratios - 1) / rule.tolerance) ** 2).rsqrt()
            far = (weights * (ratios < layout.FAR_BEHIND)).sum(2).clamp(max=rule.most_far)
            image[window] = near.sum(2) + rule.far_credit * far
        d_projected, d_planes = torch.autograd.grad(image.sum(), leaves)
        return image.detach(), d_projected, d_planes

    def listed(self, listing: Listing) -> list[Tensor]:
        return [indices for _, indices in listing.saved[3]]

    def photometric_loss(
        self,
        image: Tensor,
        target: Target,
        rows: range,
        l1_weight: float,
        ssim_weight: float,
        own: range | None = None,
    ) -> tuple[Tensor, Tensor]:
        leaf = image.detach().requires_grad_()
        truth = target.pixels.to(image.dtype) / 255
        if truth.shape[2] == 4:
            truth = torch.lerp(image.new_tensor(target.background), truth[..., :3], truth[..., 3:])
        valid = torch.ones_like(image) if target.valid is None else target.valid[..., None] != 0
        x, y = leaf * valid, truth * valid
        terms = l1_weight * (x - y).abs() + ssim_weight * (1 - _ssim_map(x, y))
        losses = (terms * valid)[rows.start : rows.stop].sum((1, 2))
        gradient = torch.autograd.grad(losses.sum(), leaf)[0]
        if own is not None:
            losses = losses[[row - rows.start for row in rows if row in own]]
            gradient[: own.start], gradient[own.stop :] = 0, 0
        return losses.detach().sum(), gradient

    def adam(
        self,
        values: Tensor,
        gradient: Tensor,
        first: Tensor,
        second: Tensor,
        step: AdamStep,
        indices: Tensor | None = None,
    ) -> None:
        if indices is not None:
            tensors = values, gradient, first, second
            parts = [tensor[indices] for tensor in tensors]
            self.adam(parts[0], parts[1], parts[2], parts[3], step)
            for tensor, part in zip(tensors, parts, strict=True):
                tensor[indices] = part
            return
        own = layout.columns(0) if step.shared else len(step.rates)
        if step.shared:
            _shared_update(values, gradient, second[:, own], step)
        values, gradient, first, second = (t[:, :own] for t in (values, gradient, first, second))
        moving = ((gradient != 0) | (not step.sparse)).to(values.dtype)
        first.lerp_(gradient, moving * (1 - step.beta1))
        second.lerp_(gradient.square(), moving * (1 - step.beta2))
        mean = first / (1 - step.beta1**step.count)
        deviation = (second / (1 - step.beta2**step.count)).sqrt()
        values -= moving * values.new_tensor(step.rates[:own]) * mean / (deviation + step.epsilon)
        gradient.zero_()

    def shrink_backward(
        self, splats: Tensor, opacity_weight: float, scale_weight: float, d_splats: Tensor
    ) -> None:
        leaf = splats.detach().requires_grad_()
        opacities, scales = leaf[:, layout.OPACITY_LOGIT].sigmoid(), leaf[:, layout.LOG_SCALE].exp()
        penalty = opacity_weight * opacities.sum() + scale_weight * scales.sum()
        d_splats += torch.autograd.grad(penalty, leaf)[0]

    def perturb(self, splats: Tensor, strength: float, key: int) -> None:
        bits = _scramble(_scramble(torch.arange(6 * len(splats))) ^ key) >> 9
        radius, angle = ((bits.to(splats.dtype) + 0.5) / 2**23).view(-1, 3, 2).unbind(-1)
        noise = (-2 * radius.log()).sqrt() * (math.pi * (angle - 0.5)).sin()
        gate = (-100 * (splats[:, layout.OPACITY_LOGIT, None].sigmoid() - 0.005)).sigmoid()
        covariances = _covariances(splats[:, layout.ROTATION], splats[:, layout.LOG_SCALE].exp())
        splats[:, layout.MEAN] += strength * gate * (covariances @ noise[..., None])[..., 0]


def _shared_update(values: Tensor, gradient: Tensor, second: Tensor, step: AdamStep) -> None:
    columns = slice(layout.columns(0), len(step.rates))
    higher = gradient[:, columns]
    moving = (higher.any(1) | (not step.sparse)).to(values.dtype)
    second.lerp_(higher.square().sum(1) / step.shared, moving * (1 - step.beta2))
    deviation = (second[:, None] / (1 - step.beta2**step.count)).sqrt()
    rates = values.new_tensor(step.rates[columns])
    values[:, columns] -= rates * higher / (deviation + step.epsilon)
    higher.zero_()


def _covariances(quats: Tensor, scales: Tensor) -> Tensor:
    axes = rotation_matrices(quats) * scales[:, None]
    return axes @ axes.mT


def _view_colors(means: Tensor, colors: Tensor, camera: Camera, degree: int) -> Tensor:
    if degree == layout.PLAIN_COLOR:
        return colors if colors.shape[1] else torch.zeros_like(means)
    offsets = means - means.new_tensor(camera.center)
    directions = offsets / offsets.square().sum(1, keepdim=True).clamp(min=1e-24).sqrt()
    basis = harmonic_basis(directions.T, degree).T
    harmonics = colors[:, : 3 * basis.shape[1]].view(-1, basis.shape[1], 3)
    return (0.5 + (basis[:, :, None] * harmonics).sum(1)).relu()


def _patches(
    projected: Tensor, width: int, rows: range
) -> list[tuple[tuple[slice, slice], Tensor, Tensor]]:
    """Each patch's place in the image, its pixel centres, and the splats near it, front first."""
    order = projected[:, layout.DEPTH].argsort(stable=True)
    order = order[projected[order, layout.OPACITY] > 0]
    # Twice the radius, so that a radius that is too short shows as a difference.
    center, margin = projected[order, layout.CENTER], 2 * projected[order, layout.RADII]
    grid = torch.meshgrid(torch.arange(width), torch.arange(rows.start, rows.stop), indexing="xy")
    centers = torch.stack(grid, -1).to(projected.dtype) + 0.5
    patches = []
    for top in range(0, len(rows), _PATCH):
        for left in range(0, width, _PATCH):
            window = slice(top, top + _PATCH), slice(left, left + _PATCH)
            pixels = centers[window]
            near = (center + margin >= pixels[0, 0]) & (center - margin <= pixels[-1, -1])
            patches.append((window, pixels, order[near.all(1)]))
    return patches


def _weights(splats: Tensor, offsets: Tensor) -> Tensor:
    """Each splat's share of each pixel, (h, w, N), from the splats' offsets (h, w, N, 2)."""
    dx, dy = offsets.unbind(-1)
    xx, xy, yy = splats[:, layout.CONIC].unbind(-1)
    falloff = (-0.5 * (xx * dx * dx + yy * dy * dy) - xy * dx * dy).exp()
    alpha = (splats[:, layout.OPACITY] * falloff).clamp(max=layout.MAX_ALPHA)
    alpha = alpha * (alpha >= layout.MIN_ALPHA)
    alpha = alpha * ((1 - alpha).cumprod(-1) >= layout.MIN_TRANSMITTANCE)
    return alpha * (1 - alpha).cumprod(-1) / (1 - alpha)


def _planes_at(planes: Tensor, pixels: Tensor) -> Tensor:
    return pixels @ planes[:, :2].T + planes[:, 2]


def _ssim_map(x: Tensor, y: Tensor) -> Tensor:
    radius = layout.SSIM_RADIUS
    taps = (-(torch.arange(-radius, radius + 1, dtype=x.dtype) ** 2) / (2 * 1.5**2)).softmax(0)

    def blur(image: Tensor) -> Tensor:
        planes = image.permute(2, 0, 1)[:, None]
        return conv2d(planes, taps.outer(taps)[None, None], padding=radius)[:, 0].permute(1, 2, 0)

    mean_x, mean_y = blur(x), blur(y)
    variances = blur(x * x) - mean_x**2 + blur(y * y) - mean_y**2
    covariance = blur(x * y) - mean_x * mean_y
    light = (2 * mean_x * mean_y + 0.01**2) / (mean_x**2 + mean_y**2 + 0.01**2)
    return light * (2 * covariance + 0.03**2) / (variances + 0.03**2)


def _scramble(x: Tensor) -> Tensor:
    x = (x ^ (x >> 16)) * 0x85EBCA6B & 0xFFFFFFFF
    x = (x ^ (x >> 13)) * 0xC2B2AE35 & 0xFFFFFFFF
    return x ^ (x >> 16)
