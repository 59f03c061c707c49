"""What an error of NCCL, gloo or the ranks' store means. Only its text tells them apart."""

import re

from nerfcore.errors import RankError, RankLost

_GO_ON = "Run the same command to go on"
_INTERFACES = (
    "Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to an interface that joins the nodes, and see "
    "that no firewall stands between them"
)
# The first that matches holds. A `RankLost` gives way to another rank's own account.
_MEANINGS: list[tuple[str, type[RankError], str, str]] = [
    (
        r"Duplicate GPU detected",
        RankError,
        "Two ranks share one GPU",
        "Give each its own: lower `ranks_per_node`, or start them with `--gpu-bind=none`",
    ),
    (
        r"Cuda failure.*out of memory|Failed to CUDA calloc",
        RankError,
        "NCCL found no room on the GPU",
        "Lower `max_gaussians`, `batch_size` or `max_size`",
    ),
    (
        r"shared memory segment|/dev/shm/nccl",
        RankError,
        "NCCL found no room in /dev/shm",
        "Enlarge it (in Docker, with `--shm-size`), or set NCCL_SHM_DISABLE=1",
    ),
    (
        r"nccl(UnhandledCudaError|InternalError|InvalidArgument|InvalidUsage)"
        r"|NCCL error: (unhandled cuda error|internal error|invalid)",
        RankError,
        "NCCL failed on this rank's own GPU",
        "Run `nerfcore doctor` on that machine, and the job again with NCCL_DEBUG=WARN",
    ),
    (
        r"EADDRINUSE",
        RankError,
        "The port at which the ranks meet is taken",
        "Set another MASTER_PORT",
    ),
    (
        r"Unable to find address for|[Nn]o socket interface found",
        RankError,
        "This machine has no such network interface",
        _INTERFACES,
    ),
    (
        r"connectFullMesh|client socket has|No route to host|Network is unreachable"
        r"|Connection refused|waiting for clients|wait timeout after",
        RankLost,
        "The ranks cannot reach each other",
        f"If all of them started, the network is at fault. {_INTERFACES}",
    ),
    (
        r"ncclRemoteError|closed by (remote )?peer|reset by peer|Broken pipe|Failed to recv"
        r"|remote process exited|Socket unexpectedly closed",
        RankLost,
        "Another rank has died, or its connection has",
        f"See that rank's output. {_GO_ON}",
    ),
    (
        r"ncclSystemError|unhandled system error",
        RankLost,
        "NCCL could not use the network",
        _INTERFACES,
    ),
    (
        r"collective operation timeout|Timed out waiting",
        RankLost,
        "Another rank did not answer in time",
        f"It hangs, or the network drops its messages. {_GO_ON}; if it happens again, do so "
        "with NCCL_DEBUG=WARN, or on other nodes",
    ),
]


def diagnosis(text: str) -> RankError | None:
    """None if the text is of no failure to communicate."""
    for pattern, kind, cause, cure in _MEANINGS:
        if found := re.search(f"^.*({pattern}).*$", text, re.MULTILINE):
            return kind(f"{cause} ({found[0].strip()}). {cure}.")
    return None
