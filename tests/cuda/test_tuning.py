from types import SimpleNamespace

import numpy as np
import pytest
import torch

from nerfcore.cache.reader import Cache
from nerfcore.kernels import examples
from nerfcore.kernels.backends import load_kernels
from nerfcore.kernels.cuda.accumulation import Accumulation, Tuner, candidates
from nerfcore.kernels.cuda.gpu import GpuLauncher
from nerfcore.kernels.cuda.kernels import CudaKernels
from nerfcore.kernels.timing import Stopwatch, Timeline
from nerfcore.methods.registry import parse_run
from nerfcore.parallel.ranks import Ranks
from nerfcore.train.budget import budget_for

from support.compare import assert_close_by_column
from support.devices import CountingEmulator, launcher
from support.on_ranks import updates
from support.splats import random_splats, tilted_camera
from support.training import small


class Simulated(Timeline):
    """Each way costs what `costs` says, or else a second."""

    def __init__(self):
        super().__init__()
        self.now, self.costs, self.trials = 0.0, {}, 0

    def mark(self):
        return self.now

    def trial(self, way):
        self.trials += 1
        if self.costs.get(str(way)) == "too much memory":
            raise torch.OutOfMemoryError
        self.now += self.costs.get(str(way), 1.0)


def test_settings_narrow_the_candidates():
    assert {way.variant for way in candidates()} == {
        "atomic",
        "serialized",
        "butterfly",
        "bucketed",
    }
    assert [*map(str, candidates("auto", 5))] == [
        "atomic",
        "serialized/5",
        "butterfly/5",
        "bucketed",
    ]
    assert len(candidates("butterfly")) > 4
    assert candidates("serialized", 0) == [Accumulation("serialized", 0)]


def test_the_fastest_is_kept_until_the_work_changes_or_time_passes():
    time = Simulated()
    tuner = Tuner("it", candidates(), time)

    def after(passes, size, **costs):
        time.costs = {name.replace("_", "/"): cost for name, cost in costs.items()}
        for _ in range(passes):
            tuner.before_pass(size, time.trial)
        return str(tuner.choice)

    assert after(1, 100, butterfly_8=0.5) == "butterfly/8"
    once = time.trials
    assert (after(1999, 120, bucketed=0.1), time.trials) == ("butterfly/8", once)
    assert after(1, 120, bucketed=0.1) == "bucketed"
    assert after(99, 200, atomic=0.1) == "bucketed"
    assert after(1, 200, atomic=0.1, bucketed="too much memory") == "atomic"
    assert after(2000, 200, bucketed=0.1) == "bucketed"
    tuner.rule_out("bucketed")
    assert after(1, 200, bucketed=0.1, serialized_16=0.2) == "serialized/16"


def test_passes_of_mixed_sizes_are_tuned_once_on_a_large_one():
    time = Simulated()
    tuner = Tuner("it", candidates(), time)
    tuned = [size for size in [900, 30, 1000, 400] * 450 if tuner.before_pass(size, time.trial)]
    assert tuned == [900]


def test_once_it_has_been_told_it_tunes_only_when_told():
    time = Simulated()
    tuner = Tuner("it", candidates(), time)
    tuner.allow(False)
    assert (tuner.before_pass(100, time.trial), tuner.is_due) == (False, True)
    for _ in range(2):  # the second time, it is another rank's turn
        tuner.allow(True)
        assert [tuner.before_pass(100, time.trial) for _ in range(2)] == [True, False]
        assert not tuner.is_due


def test_buckets_are_given_up_when_memory_is_short(monkeypatch):
    gpu, forgotten = SimpleNamespace(device=None), []
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (200, 2000))
    monkeypatch.setattr(torch.cuda, "get_per_process_memory_fraction", lambda _: 1.0)
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda _: 800)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda _: 700)
    emulator = CountingEmulator()
    emulator.memory_pressure = lambda: GpuLauncher.memory_pressure(gpu)
    emulator.forget_peak = lambda: forgotten.append(True)
    kernels = CudaKernels(emulator, "auto", 8)
    raster = kernels.rasterize(
        kernels.project(random_splats(9), tilted_camera(), 0), 9, range(9), (0, 0, 0)
    )
    kernels.rasterize_backward(raster, raster.image)
    assert (kernels.memory_pressure(), forgotten) == (0.7, [True])
    assert (
        emulator.launches["blend_backward_serialized"]
        > emulator.launches["blend_backward_bucketed"]
        == 0
    )


def test_a_fixed_choice_is_never_timed():
    time = Simulated()
    Tuner("it", candidates("bucketed"), time).before_pass(1, time.trial)
    assert time.trials == 0


@pytest.mark.cuda
def test_tuning_leaves_no_trace_in_the_gradients():
    tuned = CudaKernels(launcher())
    expected = examples.hash_encoding(CudaKernels(launcher(), "atomic"))
    for name, actual in examples.hash_encoding(tuned).items():
        assert_close_by_column(actual, expected[name], 1e-5)
    assert tuned.accumulation() in map(str, candidates())


def test_on_a_gpu_laps_are_events_that_are_read_only_when_asked(monkeypatch):
    moments, waited, made = iter([0, 5, 25, 26, 30, 40]), [], []

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing
            made.append(self)

        def record(self, stream):
            self.milliseconds = next(moments)

        def synchronize(self):
            waited.append(self)

        def elapsed_time(self, later):
            return later.milliseconds - self.milliseconds

    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: None)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0, raising=False)
    clock = Stopwatch(torch.device("cuda"))
    for phase in ("input", "rasterize", "input"):
        clock.lap(phase)
    assert not waited
    assert clock.phases == pytest.approx({"input": 0.006, "rasterize": 0.020})
    clock.lap("rasterize")
    clock.lap("input")
    assert clock.phases == pytest.approx({"input": 0.016, "rasterize": 0.024})
    assert len(made) == 4  # those that have been read are used again


def test_grendel_tunes_when_any_rank_asks_and_the_balancer_does_not_learn_from_it(tiny_scene):
    def gather(values):
        """As if another rank wished to tune at the third step."""
        return np.array([[len(told) == 2, *values[1:]]], float)

    told, learnt, ranks = [], [], Ranks(Stopwatch())
    cache = Cache(tiny_scene)
    run = parse_run(small(strategy="grendel"), "test")
    kernels = load_kernels("cpu", 1)
    run = run.model_copy(update=budget_for(cache, run, kernels.device).numbers)
    trainer = run.make_trainer(cache, kernels, ranks)
    ranks.gather = gather
    kernels.allow_tuning = told.append
    trainer.step._balancer.learn = lambda *_: learnt.append(len(told))
    updates(trainer, 5)
    assert told == [False, False, True, False, False]
    assert learnt == [2, 3, 5]  # each step's times are shared in the next
