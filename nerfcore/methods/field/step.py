"""One training step of a field."""

from collections.abc import Callable

import torch
from torch import Tensor

from nerfcore import volume
from nerfcore.geometry.rays import RayBlock, Rays
from nerfcore.kernels.cuda.hash_field import CudaHashField
from nerfcore.kernels.hash_field import WELL_OUTSIDE, LossWeights, WhenWhole
from nerfcore.kernels.interface import Kernels
from nerfcore.kernels.timing import Stopwatch
from nerfcore.methods.field.hashgrid import HashGridField
from nerfcore.methods.field.model import FieldModel, Sampling
from nerfcore.methods.field.optimizer import FieldOptimizer
from nerfcore.methods.field.precision import Precision
from nerfcore.methods.field.refresh import refresh_grid
from nerfcore.methods.field.settings import FieldRun
from nerfcore.methods.hooks import seeded
from nerfcore.schedule import halvings

_GRID_PERIOD = 16
_QUERIES_PER_SAMPLE = 4  # a density without gradient costs about this much less than a sample


def learning_rate(run: FieldRun, step: int) -> float:
    warm = min(1.0, (step + 1) / min(100, 1 + run.steps // 50))
    return float(run.lr * warm * 0.33 ** sum(step >= at * run.steps for at in (0.5, 0.75, 0.9)))


def _loss_weights(run: FieldRun, step: int) -> tuple[float, float]:
    """Of distortion, and of depth guidance."""
    # Distortion comes in slowly, or it would fix each ray to its first guess at a surface.
    compacting = run.distortion_weight * min(1, 2 * step / run.steps)
    # Guidance fades, so that the photos have the last word where the points mislead.
    return compacting, run.depth_weight * 0.1 ** (step / run.steps)


def _proposal_loss(batch: RayBlock, sampling: Sampling, weights: Tensor) -> Tensor:
    loss = volume.proposal_loss(sampling.histograms, sampling.samples, weights)
    return loss * (len(batch) / max(batch.whole, 1))


def _depth_errors(samples: volume.Samples, log_ranges: Tensor) -> Tensor:
    """From 0 for a sample within its ray's range, up to 1 for one that is well outside it."""
    near, far = log_ranges.index_select(0, samples.ray_indices).unbind(1)
    distance = ((samples.t_starts + samples.t_ends) / 2).log()
    return (torch.maximum(near - distance, distance - far) / WELL_OUTSIDE).clamp_(0, 1)


class FieldStep:
    _own = slice(None)  # of work that replicas share
    _has_replicas = False

    def __init__(self, model: FieldModel, kernels: Kernels, clock: Stopwatch) -> None:
        self.model, self._run, self._kernels, self._clock = model, model.run, kernels, clock
        run = model.run
        self._optimizer = FieldOptimizer(model.groups(), kernels)
        self._precision = Precision(run.precision, kernels.device)
        per_ray = run.ray_samples if run.sampler == "proposal" else run.march_steps // 4
        first = run.batch_size or min(max(16, run.target_samples // per_ray), run.max_rays)
        self._batch = volume.AdaptiveBatch(run.target_samples, run.max_rays, first)
        self.last_batch = {"rays": 0, "samples": 0}

    def update(self, steps: range, block: RayBlock) -> Tensor:
        """Train on as many of the block's first rays as make a batch. Returns their error."""
        if not self._run.source:  # ours draw nothing from torch's generator
            return self._update(steps, block)
        with seeded(self._kernels.device, self._run.seed, steps.start):
            return self._update(steps, block)

    def _update(self, steps: range, block: RayBlock) -> Tensor:
        run, model, step, lap = self._run, self.model, steps.start, self._clock.lap
        if model.coarsen(halvings(run, step)):
            self._optimizer = FieldOptimizer(model.groups(), self._kernels)
        batch = block.first(self._batch.rays)
        rays = batch.rays
        with self._precision.autocast():
            if run.sampler == "grid" and step % _GRID_PERIOD == 0:
                refresh_grid(model, step, self._own, self._all_reduce_sum)
            lap("grid")
            with torch.set_grad_enabled(self._proposals_learn_at(step)):
                sampling = model.sample(rays, batch.jitter)
            lap("sample")
            fused = None if run.gradient_checkpointing else model.fused()

        work = torch.tensor([len(sampling.samples), sampling.queries])
        waits = [self._start_sum(work)]

        def when_whole(gradient: Tensor) -> None:
            waits.append(self._start_sum(gradient))

        if fused:
            error = self._fused_passes(fused, step, batch, rays, sampling, when_whole)
        else:
            error = self._autograd_passes(step, batch, rays, sampling, when_whole)
        lap("backward")
        for wait in waits:
            wait()
        if self._precision.unscale(self._optimizer.gradients):
            self._optimizer.update(learning_rate(run, step))
        samples, queries = work.tolist()
        self.last_batch = {"rays": batch.whole, "samples": samples}
        if run.batch_size is None:
            self._batch.update(max(samples, queries // _QUERIES_PER_SAMPLE))
        lap("optimizer")
        return error

    def _autograd_passes(
        self, step: int, batch: RayBlock, rays: Rays, sampling: Sampling, when_whole: WhenWhole
    ) -> Tensor:
        """Forward and backward, for any field. Returns the error."""
        with self._precision.autocast():
            rendering = self.model.shade(rays, sampling.samples, batch.backgrounds)
        # Opaque photos get random backgrounds too: they push every ray to end on something.
        error = (rendering.color - batch.colors).square().mean(1)
        count, (compacting, guidance) = max(batch.whole, 1), _loss_weights(self._run, step)
        loss = (error + compacting * rendering.distortion).sum() / count
        if batch.log_ranges.shape[1]:
            errors = _depth_errors(sampling.samples, batch.log_ranges)
            loss = loss + guidance * (rendering.weights * errors).sum() / count
        if sampling.histograms and self._proposals_learn_at(step):
            loss += _proposal_loss(batch, sampling, rendering.weights)
        self._clock.lap("forward")
        torch.autograd.backward(loss * self._precision.scale)
        for gradient in self._optimizer.gradients:
            when_whole(gradient)
        return error.detach().sum() / count

    def _fused_passes(
        self,
        fused: CudaHashField,
        step: int,
        batch: RayBlock,
        rays: Rays,
        sampling: Sampling,
        when_whole: WhenWhole,
    ) -> Tensor:
        """The same for a hash grid on a GPU, with no graph of autograd but the proposals'."""
        field, space, count = self.model.field, self.model.space, max(batch.whole, 1)
        assert isinstance(field, HashGridField)
        compacting, guidance = _loss_weights(self._run, step)
        near = 0.0 if space.bounded else space.depth
        weights = LossWeights(1 / count, compacting / count, guidance / count, near)
        done = fused.forward(rays.table, batch.table, sampling.samples, space.bounded, weights)
        self._clock.lap("forward")
        fused.backward(done, field.gradients(), when_whole if self._has_replicas else None)
        if sampling.histograms and self._proposals_learn_at(step):
            torch.autograd.backward(_proposal_loss(batch, sampling, done.composite.weights))
            when_whole(self._optimizer.gradients[-1])
        return done.errors.sum()

    def _start_sum(self, tensor: Tensor) -> Callable[[], None]:
        """Starts to sum over the replicas, in place. Returns what waits for that."""
        return lambda: None

    def _all_reduce_sum(self, tensor: Tensor) -> Tensor:
        self._start_sum(tensor)()
        return tensor

    def _proposals_learn_at(self, step: int) -> bool:
        """At every step at first, and at every sixth once they have settled."""
        return step % (1 + min(5, 40 * step // self._run.steps)) == 0

    def faults(self) -> list[str]:
        named = [*self.model.named_parameters(), *self._optimizer.state().items()]
        return [name for name, values in named if not values.sum().isfinite()]

    def state(self) -> dict[str, Tensor]:
        model = {f"model.{name}": value for name, value in self.model.state_dict().items()}
        batch = {
            "rays": torch.tensor(self._batch.rays),
            "last": torch.tensor([*self.last_batch.values()]),
        }
        return model | batch | self._optimizer.state() | self._precision.state()

    def restore(self, state: dict[str, Tensor]) -> None:
        own = {name[6:]: value for name, value in state.items() if name.startswith("model.")}
        self.model.load_state_dict(own)
        self._optimizer = FieldOptimizer(self.model.groups(), self._kernels)
        self._optimizer.restore(state)
        self._precision.restore(state)
        self._batch.rays = int(state["rays"])
        self.last_batch = dict(zip(self.last_batch, state["last"].tolist(), strict=True))
