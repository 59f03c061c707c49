"""Failures that are explained by their message, and so are shown without a traceback."""

from pathlib import Path


class NerfcoreError(Exception):
    exit_code = 1


class InputError(NerfcoreError):
    """Something that the user gave us, or the place that we were told to write to, is at fault."""

    exit_code = 2

    def __init__(self, where: Path | str, cause: str, cure: str) -> None:
        super().__init__(f"{where}: {cause}. {cure}.")
        self.where, self.cause, self.cure = where, cause, cure


class NewerFormat(InputError):
    """A later release wrote the file."""


class TrainingError(NerfcoreError):
    """The optimisation broke down."""


class KernelError(NerfcoreError):
    """A kernel cannot be compiled or launched, or gives wrong results."""


class RankError(NerfcoreError):
    """One of a job's ranks failed."""


class RankLost(RankError):
    """What the other ranks see of that, or of a network that has failed."""


class StoppedEarly(NerfcoreError):
    """Asked to stop, training wrote a checkpoint first."""

    exit_code = 75


class ClusterError(NerfcoreError):
    """SLURM refused something, or did not answer."""
