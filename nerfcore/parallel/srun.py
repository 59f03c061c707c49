"""Where the ranks that srun started meet."""

import os
import re
import subprocess

from nerfcore.errors import RankError

_PORTS = range(20_000, 32_000)  # below those that Linux hands out


def meeting_variables(node_list: str) -> dict[str, str]:
    """For torch.distributed: the first node, and a port that other jobs there will not choose."""
    job, step = (int(os.environ.get(f"SLURM_{name}_ID", 0)) for name in ("JOB", "STEP"))
    first = _scontrol("show", "hostnames", node_list).split()[0]
    address = re.search(r"NodeAddr=(\S+)", _scontrol("show", "node", first))
    port = _PORTS[(job + 1009 * step) % len(_PORTS)]
    return {"MASTER_ADDR": address[1] if address else first, "MASTER_PORT": str(port)}


def _scontrol(*arguments: str) -> str:
    try:
        return subprocess.check_output(["scontrol", *arguments], text=True, timeout=120)
    except (OSError, subprocess.SubprocessError) as error:
        raise RankError(
            f"The ranks have no place to meet ({error}). Set MASTER_ADDR and MASTER_PORT."
        ) from error
