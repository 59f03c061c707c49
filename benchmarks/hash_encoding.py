"""Hash encoding and a small network, forward and backward, beside the same in plain torch."""

import os
import statistics
import time
from collections.abc import Callable

os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # as the nerfcore command does

import torch

from nerfcore.cli.options import allotted_threads
from nerfcore.kernels.reference import ReferenceKernels
from nerfcore.methods.field.layers import HashEncoding, SmallMlp

POINTS = 1 << 16


def main() -> None:
    torch.set_num_threads(allotted_threads())
    torch.manual_seed(0)
    encoding, network = HashEncoding(16, 19, finest=2048), SmallMlp([32, 64, 16])
    points, slope, plain = torch.rand(3, POINTS), torch.randn(16, POINTS), ReferenceKernels()

    def native() -> torch.Tensor:
        return network(encoding(points))

    def in_torch() -> torch.Tensor:
        features = plain.hash_encode(points, encoding.levels, encoding.table)
        return plain.mlp(network.widths, network.weights, features)

    def measure(forward: Callable[[], torch.Tensor], repeats: int) -> tuple[float, torch.Tensor]:
        """Points a second, clearing the gradients included; and the table's gradient."""
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            for module in (encoding, network):
                module.zero_grad(set_to_none=False)
            forward().backward(slope)
            seconds.append(time.perf_counter() - start)
        return POINTS / statistics.median(seconds), encoding.table.grad.clone()

    (theirs, expected), (ours, gradient) = measure(in_torch, 5), measure(native, 31)
    difference = (gradient - expected).norm() / expected.norm()
    print(f"\n16 levels of 2^19 entries and a 32-64-16 network, on {POINTS:,} random points")
    print(f"plain torch {theirs:12,.0f} points a second")
    print(f"nerfcore    {ours:12,.0f} points a second, {ours / theirs:.1f}x")
    print(f"The gradients differ by {difference:.0e}.")


if __name__ == "__main__":
    main()
