"""What `nerfcore doctor --profile` finds out about a site."""

import json
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from nerfcore.errors import ClusterError, InputError
from nerfcore.slurm import slurm
from nerfcore.slurm.request import Request, fit_request
from nerfcore.store.atomic import explained_write_errors, remove
from nerfcore.store.records import Record
from nerfcore.study.profiles import SITE_FILE, read_site, site_files

Finding = tuple[str, str]

_SMALL = {"mem_mb": 1000, "runtime": 5}


class Checkup:
    def __init__(self, profile: str, device: str, out: Path) -> None:
        files = site_files(["--profile", profile])
        self._site, self._where = read_site(files), str(files[-1]) if files else SITE_FILE
        self._device, self._out = device, out
        self._cluster = slurm.nodes()

    def before_jobs(self) -> Iterator[Finding]:
        yield "SLURM", slurm.ask("sinfo", "--version").strip()
        yield "site", self._where
        gpus = int(self._site.gpus and self._device != "cpu")
        for name, wanted in (("poses", {}), ("training", {"gpus_per_rank": gpus})):
            request = fit_request(_SMALL | wanted, 1, self._site, self._cluster, self._where)
            self._try(request)
            offered = [n for n in self._cluster if n.partition in request.partition.split(",")]
            yield name, _described(request, offered, self._site.max_minutes)
        yield "account", f"{self._site.account or 'your default'}, which sbatch accepts"

        suited = [nodes for nodes in offered if nodes.gpus(self._site.gpu_type) >= gpus]
        count = min(2, sum(nodes.count for nodes in suited))
        with explained_write_errors(self._out):
            self._out.mkdir(parents=True, exist_ok=True)
            self.folder = Path(tempfile.mkdtemp(prefix="nerfcore-doctor-", dir=self._out))
        self.config: Record = {
            "output": str(self.folder),
            "device": self._device,
            "nodes": count,
            "ranks_per_node": 1 if gpus or count > 1 else 2,
        }

    def _try(self, request: Request) -> None:
        options = [f"--partition={request.partition}", *shlex.split(request.options)]
        options += [f"--account={request.account}"] if request.account else []
        options += [f"--gres={request.gres}"] if request.gres else []
        try:
            slurm.ask("sbatch", "--test-only", "--time=1", *options, "--wrap=true")
        except ClusterError as error:
            raise InputError(
                self._where, str(error), "Check `account`, the partitions and the options"
            ) from error

    def after_jobs(self) -> Iterator[Finding]:
        poses, training = (
            json.loads((self.folder / f"{name}.json").read_text()) for name in ("poses", "training")
        )
        nodes = ", ".join(dict.fromkeys(rank["node"] for rank in poses + training))
        yield "filesystem", f"{self._out.resolve()} is shared with {nodes}"
        if all(rank["locks"] for rank in poses + training):
            yield "locks", "hold across nodes"
        else:
            yield "locks", "do NOT hold across nodes: always run a study from one login node"
        yield "scratch", f"{poses[0]['scratch']}, {poses[0]['scratch_bytes'] / 1e9:.0f} GB free"
        yield "pycolmap", f"loads on {poses[0]['node']}"
        places = ", ".join(rank["node"] for rank in training)
        yield "collective", f"{len(training)} ranks agree, on {places}"
        for rank in training:
            yield "kernels", f"right on {rank['node']}: {rank['device']}"
        remove(self.folder)


def _described(request: Request, offered: list[slurm.Nodes], own_limit: int | None) -> str:
    if not any(nodes.is_up for nodes in offered):
        raise InputError(f"partition {request.partition}", "is not up", "Wait, or choose another")
    limits = [*filter(None, [own_limit, *(nodes.max_minutes for nodes in offered)])]
    parts = [f"partition {request.partition}", f"{sum(nodes.count for nodes in offered)} nodes"]
    parts += [*dict.fromkeys(nodes.gres for nodes in offered)] if request.gres else []
    return ", ".join(
        [*parts, f"jobs of up to {min(limits)} minutes" if limits else "no time limit"]
    )
