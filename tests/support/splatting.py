"""A float64 rasteriser that shares no code with nerfcore: every Gaussian over every pixel."""

import math
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn.functional import normalize


def rotations(quats):
    """By conjugating each axis with the quaternion. A zero quaternion gives the identity."""
    w, v = normalize(quats)[:, None].expand(-1, 3, 4).split([1, 3], 2)
    axes = torch.eye(3).double().expand_as(v)
    return (axes + 2 * v.cross(v.cross(axes, 2) + w * axes, 2)).mT


def harmonics(directions, degree):
    """The real spherical harmonics, with the Condon-Shortley phase, from Legendre polynomials."""
    x, y, z = directions.T
    basis = []
    for band in range(degree + 1):
        for order in range(-band, band + 1):
            m = abs(order)
            powers = (
                np.polynomial.Legendre.basis(band).deriv(m).convert(kind=np.polynomial.Polynomial)
            )
            around = torch.complex(x, y) ** m
            norm = (2 * band + 1) / (4 * math.pi) * (2 if m else 1) / math.perm(band + m, 2 * m)
            along = sum(c * z**power for power, c in enumerate(powers.coef.tolist()))
            basis.append(
                (-1) ** m * norm**0.5 * along * (around.imag if order < 0 else around.real)
            )
    return torch.stack(basis, 1)


def oracle(
    means,
    quats,
    scales,
    opacities,
    colors,
    camera,
    sh_degree=None,
    background=None,
    antialiased=False,
):
    view, rays = torch.tensor(camera.rotation), means - torch.tensor(camera.center)
    if sh_degree is not None:
        basis = harmonics(normalize(rays), sh_degree)
        colors = (0.5 + torch.einsum("nk,nkc->nc", basis, colors[:, : basis.shape[1]])).relu()
    x, y, depths = (rays @ view.T).T
    z = depths.clamp(min=camera.near)
    centers = torch.stack([camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy], 1)

    wide, tall = 0.65 * camera.width / camera.fx, 0.65 * camera.height / camera.fy
    across = [camera.fx / z, 0 * z, -camera.fx * (x / z).clamp(-wide, wide) / z]
    down = [0 * z, camera.fy / z, -camera.fy * (y / z).clamp(-tall, tall) / z]
    axes = rotations(quats)
    flat = torch.stack([*across, *down], 1).view(-1, 2, 3) @ view @ (axes * scales[:, None])
    covariances = flat @ flat.mT + 0.3 * torch.eye(2).double()
    if antialiased:
        (a, b), (_, c) = (flat @ flat.mT).permute(1, 2, 0)
        opacities = opacities * ((a * c - b * b) / covariances.det()).clamp(min=1e-30).sqrt()

    pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).flip(1)
    offsets = centers - (pixels[:, None] + 0.5)
    distances = torch.einsum("pni,nij,pnj->pn", offsets, covariances.inverse(), offsets)
    raw = opacities * (-distances / 2).exp() * (depths > camera.near)
    order = depths.argsort(stable=True)
    alphas = (raw.clamp(max=0.99) * (raw >= 1 / 255))[:, order]
    after = (1 - alphas).cumprod(1)
    weights = (alphas * after / (1 - alphas) * (after >= 1e-4))[:, order.argsort()]

    def image(values):
        return values.view(camera.height, camera.width, *values.shape[1:])

    def close(values, limit):
        return ((values / limit - 1).abs() < 2e-4).any(1)

    normals = axes[torch.arange(len(axes)), :, scales.argmin(1)]
    normals = normals * -(normals * rays).sum(1, keepdim=True).sign()
    alpha, color = image(weights.sum(1)), image(weights @ colors)
    return SimpleNamespace(
        color=color if background is None else color + (1 - alpha[..., None]) * background,
        alpha=alpha,
        depth=image(weights @ depths) / alpha.clamp(min=1e-10),
        normal=image(normalize(weights @ normals, eps=1e-6)),
        offsets=offsets,
        covered=raw >= 1 / 255,
        # Where float32 may fall on the other side of a cut-off.
        tied=image(close(raw, 1 / 255) | close(raw, 0.99) | close(after, 1e-4)),
    )
