"""Data parallelism: every rank holds the whole model, and the copies must stay equal."""

import torch
from torch import Tensor

from nerfcore.errors import TrainingError
from nerfcore.parallel.ranks import Ranks


def faults_of_replicas(ranks: Ranks, faults: list[str], state: dict[str, Tensor]) -> list[str]:
    """Returns `faults`, but raises if the replicas differ: only one of them is saved."""

    def fingerprint(tensor: Tensor) -> float:
        exact = tensor.view(torch.int32) if tensor.dtype == torch.float32 else tensor
        return float(exact.sum(dtype=torch.int32))

    prints = ranks.gather([len(faults), *map(fingerprint, state.values())])
    if not prints[:, 0].any():
        for name, column in zip(state, prints.T[1:], strict=True):
            if (column != column[0]).any():
                raise TrainingError(
                    f"The ranks' copies of `{name}` have come to differ. Their processors or GPUs "
                    "round differently, or one is faulty: use nodes of one kind. In a plugin, "
                    "every rank must change the model in the same way."
                )
    return faults
