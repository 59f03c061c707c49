"""From what a rule needs to what is asked of this cluster."""

import argparse
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from nerfcore.config.site import Site
from nerfcore.errors import InputError
from nerfcore.slurm.slurm import Nodes

# Snakemake's resources that the SLURM plugin understands, and that we leave as they are.
_PASSED_ON = "constraint", "qos", "mem_mb_per_cpu"
_SYSTEM_SHARE = 0.05  # of a node's memory, which sites often keep from jobs


@dataclass(frozen=True)
class Request:
    partition: str
    account: str | None
    nodes: int
    ranks_per_node: int
    cpus_per_rank: int
    gres: str | None  # of each node
    memory_mb: int  # of each node
    minutes: int
    warning_seconds: int | None  # for jobs that can stop with a checkpoint
    options: str

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    def srun(self) -> list[str]:
        """The srun command, with the job's geometry: a bare srun starts one rank a node."""
        return [
            "srun",
            f"--nodes={self.nodes}",
            f"--ntasks={self.ranks}",
            f"--ntasks-per-node={self.ranks_per_node}",
            f"--cpus-per-task={self.cpus_per_rank}",
            "--kill-on-bad-exit=1",
            # Where each task sees only its own GPU, NCCL cannot use the links between them.
            *(["--gpu-bind=none"] if self.gres else []),
        ]

    def as_resources(self, wanted: Mapping[str, Any]) -> dict[str, Any]:
        """This request as the resources that Snakemake's SLURM plugin reads."""
        resources = {key: wanted[key] for key in _PASSED_ON if key in wanted} | {
            "slurm_partition": self.partition,
            "slurm_account": self.account,
            "nodes": self.nodes,
            "cpus_per_task": self.cpus_per_rank,
            "mem_mb": self.memory_mb,
            "runtime": self.minutes,
            "tasks_per_gpu": 0,
        }
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--qos", "-q")
        parser.add_argument("--constraint", "-C")
        own, rest = parser.parse_known_args(shlex.split(self.options))
        resources = {key: value for key, value in vars(own).items() if value} | resources
        options = [shlex.join(rest), "--open-mode=append"]
        if self.ranks_per_node > 1:
            resources |= {"mpi": "srun", "tasks_per_node": self.ranks_per_node}
        elif self.nodes > 1:
            resources |= {"mpi": "srun", "tasks": self.nodes}
        if self.gres and "-" in self.gres:  # which the plugin refuses in a type's name
            options.append(f"--gpus-per-node={self.gres.removeprefix('gpu:')}")
        elif self.gres:
            resources["gres"] = self.gres
        if self.warning_seconds:
            options += [f"--signal=USR1@{self.warning_seconds}", "--requeue"]
        return resources | {"slurm_extra": " ".join(options).strip()}


def fit_request(
    wanted: Mapping[str, Any], threads: int, site: Site, cluster: Sequence[Nodes], where: str
) -> Request:
    """`wanted` are a job's Snakemake resources. `where` names the site's settings, for errors."""
    count, ranks = wanted.get("nodes", 1), wanted.get("ranks_per_node", 1)
    gpus = ranks * wanted.get("gpus_per_rank", 0) if site.gpus else 0
    key = "gpu_partition" if gpus else "cpu_partition"
    partition = str(wanted.get("slurm_partition") or getattr(site, key) or _default(cluster, where))
    offered = _nodes_of(partition, cluster, where)
    suited = [nodes for nodes in offered if nodes.gpus(site.gpu_type) >= gpus]
    if sum(nodes.count for nodes in suited) < count:
        raise _too_small(where, partition, offered, count, gpus, site.gpu_type, key)

    usual = site.cpus_per_gpu if gpus else min(threads, site.cpus_per_job) // ranks
    most_cpus = max(nodes.cpus for nodes in suited) // ranks
    most_memory = round((1 - _SYSTEM_SHARE) * max(nodes.memory_mb for nodes in suited))
    limits = [site.max_minutes, *(nodes.max_minutes for nodes in offered)]
    minutes = min([wanted["runtime"], *filter(None, limits)])
    kind = f"{site.gpu_type}:" if site.gpu_type else ""
    options = site.gpu_options if gpus else site.cpu_options
    return Request(
        partition=partition,
        account=wanted.get("slurm_account") or site.account,
        nodes=count,
        ranks_per_node=ranks,
        cpus_per_rank=wanted.get("cpus_per_task") or max(1, min(usual, most_cpus)),
        gres=f"gpu:{kind}{gpus}" if gpus else None,
        memory_mb=min(wanted["mem_mb"], site.max_memory_mb or most_memory, most_memory),
        minutes=minutes,
        warning_seconds=min(site.warning_seconds, 20 * minutes)
        if "ranks_per_node" in wanted
        else None,
        options=f"{options} {wanted.get('slurm_extra', '')}".strip(),
    )


def _default(cluster: Sequence[Nodes], where: str) -> str:
    for nodes in cluster:
        if nodes.is_default:
            return nodes.partition
    raise InputError(
        where,
        "this cluster has no default partition",
        f"Set `cpu_partition` and `gpu_partition`, from {_names(cluster)}",
    )


def _nodes_of(partitions: str, cluster: Sequence[Nodes], where: str) -> list[Nodes]:
    names = re.split(r"\s*,\s*", partitions)
    if unknown := set(names) - {nodes.partition for nodes in cluster}:
        raise InputError(
            where, f"this cluster has no partition `{min(unknown)}`", f"Use {_names(cluster)}"
        )
    return [nodes for nodes in cluster if nodes.partition in names]


def _too_small(
    where: str,
    partition: str,
    offered: Sequence[Nodes],
    count: int,
    gpus: int,
    kind: str | None,
    key: str,
) -> InputError:
    need = f"{count} node{'s' * (count > 1)}"
    if gpus:
        need += f" with {gpus} {kind or ''}{' ' * bool(kind)}GPU{'s' * (gpus > 1)}"
    has = ", ".join(
        f"{nodes.count} with {nodes.gres.replace('(null)', 'no GPU')}" for nodes in offered
    )
    if gpus and not any(nodes.gpus(kind) for nodes in offered):
        cure = "Set `gpu_partition` and `gpu_type`, or use `--profile slurm-cpu`"
    else:
        cure = f"Lower the run's `nodes` or `ranks_per_node`, or set another `{key}`"
    return InputError(where, f"a job needs {need}, and the partition `{partition}` has {has}", cure)


def _names(cluster: Sequence[Nodes]) -> str:
    return ", ".join(dict.fromkeys(nodes.partition for nodes in cluster))
