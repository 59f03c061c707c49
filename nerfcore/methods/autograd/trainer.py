"""Training a `TorchModel`, on one rank or on replicas."""

import io
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler
from torch.utils._pytree import tree_map_only

from nerfcore.cache.reader import Cache
from nerfcore.errors import TrainingError
from nerfcore.formats.field_file import open_field, write_field
from nerfcore.geometry.view import View
from nerfcore.kernels.interface import Kernels
from nerfcore.methods.autograd.method import TorchMethod
from nerfcore.methods.autograd.model import TorchModel, TrainingScene, assign, saved_state
from nerfcore.methods.hooks import checked_loss, seeded
from nerfcore.methods.photo import Photo
from nerfcore.methods.splat.initialize import point_spacing, starting_cloud
from nerfcore.methods.splat.settings import SplatRun
from nerfcore.parallel.ddp import faults_of_replicas
from nerfcore.parallel.ranks import Ranks
from nerfcore.train.trainer import Trainer
from nerfcore.train.views import TrainingViews, background_for

_START, _LOSS, _AFTER = range(3)  # what random numbers are drawn for


class TorchStep:
    def __init__(
        self, model: TorchModel, run: TorchMethod, device: torch.device, ranks: Ranks
    ) -> None:
        self.model, self._run, self._device, self._ranks = model, run, device, ranks
        self._optimizer = model.make_optimizer()

    def own_steps(self, steps: range) -> range:
        return steps[self._ranks.rank :: self._ranks.size]

    def update(self, steps: range, views: Sequence[View]) -> Tensor:
        seed, lap, total = self._run.seed, self._ranks.clock.lap, torch.zeros(()).to(self._device)
        self._optimizer.zero_grad()
        for step, view in zip(self.own_steps(steps), views, strict=True):
            with seeded(self._device, seed, step, _LOSS):
                photo = Photo(view, background_for(view, seed, step), step)
                loss = checked_loss(self.model.loss(photo), "loss") / len(steps)
            lap("forward")
            loss.backward()
            total += loss.detach()
            lap("backward")
        for parameter in self.model.parameters() if self._ranks.size > 1 else ():
            if parameter.requires_grad:
                own = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
                parameter.grad = self._ranks.sum_(own.contiguous())
        self._optimizer.step()
        with seeded(self._device, seed, steps.start, _AFTER), torch.no_grad():
            self.model.after_update(steps.stop, self._optimizer)
        held = {id(own) for group in self._optimizer.param_groups for own in group["params"]}
        if not held <= set(map(id, self.model.parameters())):
            raise TrainingError(
                "`after_update` replaced a parameter that the optimiser still holds. "
                "Assign to its `data`, and resize its entries in `optimizer.state`."
            )
        lap("optimizer")
        return total

    def faults(self) -> list[str]:
        parameters = {name: own.detach() for name, own in self.model.named_parameters()}
        faults = [name for name, values in parameters.items() if not values.isfinite().all()]
        return faults_of_replicas(self._ranks, faults, parameters)

    def _schedulers(self) -> dict[str, LRScheduler]:
        return {name: own for name, own in vars(self.model).items() if isinstance(own, LRScheduler)}

    def state(self) -> dict[str, Tensor]:
        """What is small and of any structure goes in one tensor of bytes."""
        tensors = {f"model.{name}": value for name, value in saved_state(self.model).items()}
        saved = self._optimizer.state_dict()
        rest: dict[str, Any] = {"groups": saved["param_groups"], "state": {}}
        rest["schedulers"] = {name: own.state_dict() for name, own in self._schedulers().items()}
        for number, entries in saved["state"].items():
            for key, value in entries.items():
                place = tensors if isinstance(value, Tensor) else rest["state"]
                place[f"optimizer.{number}.{key}"] = value
        torch.save(tree_map_only(np.generic, np.generic.item, rest), packed := io.BytesIO())
        return tensors | {"rest": torch.frombuffer(bytearray(packed.getvalue()), dtype=torch.uint8)}

    def restore(self, state: dict[str, Tensor]) -> None:
        own = {name[6:]: value for name, value in state.items() if name.startswith("model.")}
        assign(self.model, own, "the checkpoint")
        rest = torch.load(io.BytesIO(state["rest"].numpy().tobytes()), "cpu", weights_only=True)
        entries: dict[int, dict[str, Any]] = {}
        for name, value in (state | rest["state"]).items():
            if name.startswith("optimizer."):
                _, number, key = name.split(".", 2)
                entries.setdefault(int(number), {})[key] = value
        self._optimizer.load_state_dict({"state": entries, "param_groups": rest["groups"]})
        for name, scheduler in self._schedulers().items():
            scheduler.load_state_dict(rest["schedulers"][name])


class TorchTrainer(Trainer):
    step: TorchStep

    def __init__(self, cache: Cache, run: TorchMethod, kernels: Kernels, ranks: Ranks) -> None:
        self.steps_per_update = run.batch_size
        self._run, self._device, self._ranks = run, kernels.device, ranks
        self._views = TrainingViews(cache, run, -(-run.batch_size // ranks.size))
        with seeded(kernels.device, run.seed, 0, _START):
            model = run.make_model()
            model.initialize(_training_scene(cache, run.seed))
        if run.init_from:
            assign(model, open_field(Path(run.init_from)).read(), run.init_from)
        self.step = TorchStep(model.to(kernels.device), run, kernels.device, ranks)

    def batches(self, schedule: Iterator[range]) -> Generator[Any, None, None]:
        return self._views.batches(schedule, self.step.own_steps, self._device)

    def counts(self) -> dict[str, int]:
        return {"parameters": sum(parameter.numel() for parameter in self.step.model.parameters())}

    def describe(self, steps: range) -> str:
        return self._views.names(steps)

    def export(self, path: Path) -> None:
        if self._ranks.leads:
            settings = self._run.identity() | {"model": self._run.model}
            settings.pop("init_from", None)
            write_field(path, saved_state(self.step.model), {"settings": settings})


def _training_scene(cache: Cache, seed: int) -> TrainingScene:
    cameras = {cache.names[view]: cache.cameras[view] for view in cache.training}
    as_in_3dgs = SplatRun.model_validate({"seed": seed, "max_gaussians": 2**31})
    points, colors = starting_cloud(
        as_in_3dgs, cache.points, cache.colors, [*cameras.values()], cache.bounds
    )
    arrays = points, colors / 255, point_spacing(points, slice(None), cache.bounds)
    means, rgb, spacing = (torch.from_numpy(array).float() for array in arrays)
    return TrainingScene(means, rgb, spacing, cameras, cache.bounds.extent)
