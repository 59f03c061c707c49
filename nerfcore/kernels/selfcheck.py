"""Comparing every kernel of a back end with a trusted one's."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from nerfcore.errors import KernelError
from nerfcore.kernels import examples
from nerfcore.kernels.cpu import CpuKernels, instruction_sets
from nerfcore.kernels.cuda.accumulation import VARIANTS
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.cuda.launcher import Launcher
from nerfcore.kernels.cuda.sources import keep, recall
from nerfcore.kernels.draw_examples import DRAW_EXAMPLES
from nerfcore.kernels.field_examples import FIELD_EXAMPLES, fused_marching
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.reference import ReferenceKernels

log = logging.getLogger(__name__)

Example = Callable[[Kernels], examples.Results]

# Relative to a column's norm. Looser for kernels with a cut-off, which rounding can cross.
_TOLERANCE = 2e-4
_LOOSER_TOLERANCES: dict[Example, float] = {
    examples.blending: 2e-3,
    examples.features: 2e-3,
    examples.surfaces: 2e-3,
    examples.marching: 1e-2,
    fused_marching: 1e-2,
}
_TF32_TOLERANCE = 0.1  # where the user lets cuBLAS round to 10 bits, a ReLU can tip too
_ACCUMULATING: dict[Example, tuple[str, ...]] = {
    examples.blending: VARIANTS,
    examples.hash_encoding: VARIANTS[:3],
}
_CUDA_EXAMPLES: list[Example] = [*examples.EXAMPLES, *DRAW_EXAMPLES, *FIELD_EXAMPLES]
_THRESHOLD = 6  # at which the examples have groups on either side


@dataclass(frozen=True)
class Finding:
    operation: str
    result: str  # the one that differs most
    difference: float
    tolerance: float

    @property
    def passed(self) -> bool:
        return self.difference <= self.tolerance

    def __str__(self) -> str:
        status = "ok" if self.passed else f"MISMATCH in the {self.result}"
        return f"{self.operation:28}{self.difference:8.0e} of {self.tolerance:.0e}  {status}"


def check_cpu(kernels: CpuKernels) -> Iterator[Finding]:
    for example in examples.EXAMPLES:
        yield _compare(example, example(kernels), example(ReferenceKernels()))


def check_cuda(launcher: Launcher, chosen: list[Example] = _CUDA_EXAMPLES) -> Iterator[Finding]:
    oracle = cuda_oracle()
    for example in chosen:
        expected = example(oracle)
        for variant in _ACCUMULATING.get(example, [None]):
            actual = example(CudaKernels(launcher, variant or "atomic", _THRESHOLD))
            yield _compare(example, actual, expected, variant)


def cuda_oracle() -> Kernels:
    """The CPU's kernels, or in a checkout that was never built, the reference."""
    return CpuKernels(torch.get_num_threads()) if instruction_sets() else ReferenceKernels()


def require_agreement(findings: list[Finding], description: str) -> None:
    if failed := [finding for finding in findings if not finding.passed]:
        raise KernelError(
            f"On {description}, these kernels give wrong results:\n"
            + "".join(f"  {finding}\n" for finding in failed)
            + "No result from it could be trusted. Try another node, driver or torch, or set "
            "`device: cpu`; and report the output of `nerfcore doctor`."
        )


def check_on_first_contact(launcher: Launcher) -> None:
    """Compare the kernels with the oracle's, once for each kind of GPU, driver and source."""
    sources = launcher.sources
    name = f"checked-{sources.key(sources.files, launcher.description, torch.__version__)}"
    if recall(name) is None:
        log.info("first contact: comparing its kernels with the %s ones", cuda_oracle().name)
        require_agreement(list(check_cuda(launcher)), launcher.description)
        keep(name, launcher.description.encode())


def _compare(
    example: Example,
    actual: examples.Results,
    expected: examples.Results,
    variant: str | None = None,
) -> Finding:
    differences = {name: _difference(actual[name], expected[name]) for name in expected}
    worst = max(differences, key=differences.__getitem__)
    operation = example.__name__.replace("_", " ") + (f", {variant}" if variant else "")
    coarse = example is examples.network and actual[worst].is_cuda and _uses_tf32()
    tolerance = _TF32_TOLERANCE if coarse else _LOOSER_TOLERANCES.get(example, _TOLERANCE)
    return Finding(operation, worst, differences[worst], tolerance)


def _uses_tf32() -> bool:
    """Whether matrix products round to TF32. It tries one, as several settings turn that on."""
    fine = torch.full((256, 256), 1 + 2**-15, device="cuda")
    return bool((fine @ torch.eye(256, device="cuda") != fine).any())


def _difference(actual: Tensor, expected: Tensor) -> float:
    error = (actual.cpu().double() - expected).norm(dim=0)
    return float((error / expected.norm(dim=0).clamp(min=1e-12)).nan_to_num(math.inf).max())
