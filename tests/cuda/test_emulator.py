"""The emulator must catch the faults that a GPU would turn into rare wrong numbers."""

import os
import re
import shutil
import struct
import sys

import pytest
import torch

from nerfcore.errors import KernelError
from nerfcore.kernels import examples
from nerfcore.kernels.cuda.emulator import Emulator
from nerfcore.kernels.cuda.sources import CACHE_VARIABLE, Sources
from nerfcore.kernels.selfcheck import check_cuda, require_agreement

from support.commands import REPOSITORY, run

TOYS = """
#include "device.cuh"
namespace nc {
struct Row { float of[64]; };
NC_KERNEL(64) early_return(float* out) { if (threadIdx.x != 40) __syncthreads(); }
NC_KERNEL(64) two_barriers(float* out) {
  if (threadIdx.x < 32) __syncthreads();
  else __syncthreads();
}
NC_KERNEL(64) outside_mask(float* out) { if (lane_number() < 16) __shfl_sync(0xffffu, 1, 20); }
NC_KERNEL(64) absent_lane(float* out) { if (lane_number() != 3) __ballot_sync(kAllLanes, 1); }
NC_KERNEL(64) not_in_own_mask(float* out) { __ballot_sync(1u, 1); }
NC_KERNEL(64) race(float* out) { out[0] = threadIdx.x; atomicAdd(out + 1, 1.0f); }
NC_KERNEL(64) unwritten(float* out) { NC_SHARED(Row, row); out[0] = row.of[5]; }
NC_KERNEL(64) stray(float* out, int to) { out[to] = 1.0f; }
NC_KERNEL(64) stray_shared(float* out, int to) {
  NC_SHARED(Row, row);
  (&row.of[0])[to] = 1.0f;
  __syncthreads();
  out[0] = row.of[threadIdx.x];
}
NC_KERNEL(64) vectors(float* out, int pair, int four) {
  const float values[] = {1, 2, 3, 4};
  add_vector<2>(out + pair, values);
  add_vector<4>(out + four, values);
}
NC_KERNEL(64) integers(int* out) {
  atomicAdd(out, -2);
  atomicAdd(reinterpret_cast<unsigned*>(out + 1), threadIdx.x);
  atomicMax(out + 2, int(threadIdx.x) - 70);
}
}
"""


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    root = shutil.copytree(Sources().root, tmp_path_factory.mktemp("toys") / "cuda_ext")
    (root / "kernels/toys.cu").write_text(TOYS)
    return Sources(root)


@pytest.fixture(scope="module")
def sanitized():
    library = run(["c++", "-print-file-name=libasan.so"]).strip()
    if sys.platform != "linux":
        pytest.skip("AddressSanitizer is preloaded only on Linux")
    standard = run(["c++", "-print-file-name=libstdc++.so"]).strip()  # or a C++ throw aborts
    options = "detect_leaks=0:detect_stack_use_after_return=0"
    return os.environ | {"LD_PRELOAD": f"{library} {standard}", "ASAN_OPTIONS": options}


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        ("early_return", r"not all threads reach a barrier \(line 5, block 0,0, thread 40\)"),
        ("two_barriers", "not all threads reach a barrier"),
        ("outside_mask", "a shuffle reads a lane outside its mask"),
        ("absent_lane", "not all lanes of a mask reach"),
        ("not_in_own_mask", "missing from its own mask"),
    ],
)
def test_misuse_of_barriers_and_warps_is_an_error(toys, kernel, message):
    with pytest.raises(KernelError, match=message):
        Emulator(sources=toys)(kernel, 64, torch.zeros(1))


def test_the_seed_decides_races_and_atomics_are_counted(toys):
    def winner(seed):
        emulator, out = Emulator(seed, toys), torch.zeros(2)
        emulator("race", 100, out)
        assert out[1] == emulator.atomics["race"] == 128
        return out[0].item()

    assert winner(3) == winner(3)
    assert len({winner(seed) for seed in range(8)}) > 3


@pytest.mark.parametrize("architecture", [860, 900])
def test_vectors_are_added_with_and_without_vector_atomics(toys, architecture):
    emulator = Emulator(sources=toys, flags=(f"-D__CUDA_ARCH__={architecture}",))
    emulator("vectors", 64, out := torch.zeros(8), 2, 4)
    assert (out / 64).tolist() == [0, 0, 1, 2, 1, 2, 3, 4]
    assert emulator.atomics["vectors"] == 6 * 64


@pytest.mark.parametrize("places", [(1, 4), (0, 2)])
def test_a_misaligned_vector_atomic_is_an_error(toys, places):
    with pytest.raises(KernelError, match="misaligned"):
        Emulator(sources=toys)("vectors", 64, torch.zeros(8), *places)


def test_integer_atomics(toys):
    Emulator(sources=toys)("integers", 64, out := torch.tensor([0, 0, -99], dtype=torch.int32))
    assert out.tolist() == [-128, sum(range(64)), -7]


def test_shared_memory_starts_as_nan(toys):
    Emulator(sources=toys)("unwritten", 64, out := torch.zeros(1))
    assert out.isnan().all()


@pytest.mark.parametrize(
    ("given", "error"),
    [
        ((torch.zeros(2).double(), 0), TypeError),
        ((torch.zeros(4)[::2], 0), TypeError),
        ((torch.zeros(2, device="meta"), 0), TypeError),
        ((torch.zeros(2), 2**31), struct.error),
        ((torch.zeros(2),), ValueError),
    ],
)
def test_arguments_must_fit_the_source(toys, given, error):
    with pytest.raises(error):
        Emulator(sources=toys)("stray", 64, *given)


def test_the_fibres_of_other_processors_work():
    emulator = Emulator(flags=("-DNC_PORTABLE_FIBRES",))
    assert [finding.passed for finding in check_cuda(emulator, [examples.compositing])] == [True]


@pytest.mark.parametrize(("kernel", "kind"), [("stray", "heap"), ("stray_shared", "global")])
@pytest.mark.slow
def test_a_stray_access_is_caught_under_the_sanitizer(toys, sanitized, kernel, kind):
    script = f"""if True:
        import pathlib, torch
        from nerfcore.kernels.cuda.emulator import Emulator, Sources
        launch = Emulator(sources=Sources(pathlib.Path({str(toys.root)!r})))
        launch({kernel!r}, 64, torch.zeros(64), 63)
        print("so far so good", flush=True)
        launch({kernel!r}, 64, torch.zeros(64), 64)
    """
    output = run([sys.executable, "-c", script], expect=1, env=sanitized)
    assert re.search(f"so far so good.*{kind}-buffer-overflow.*toys.cu", output, re.S)


@pytest.mark.slow
def test_no_kernel_strays(sanitized):
    chosen = "-mcuda", "-k", "not rubbish_end", "tests/kernels", "tests/cuda/test_blend.py"
    chosen += ("tests/cuda/test_binning.py",)
    hidden = sanitized | {"CUDA_VISIBLE_DEVICES": ""}
    run([sys.executable, "-m", "pytest", "-xqs", *chosen], env=hidden, cwd=REPOSITORY)


def _breakages():
    """Each barrier removed in turn, and each kind of shuffle misdirected.

    The barriers of buckets.cu and march.cu are left out: they stand next to shuffles, which on the
    emulator, though not by CUDA's rules, order memory too. That of tiles.cu is tried in
    test_binning.py, as the kernels after it would write out of bounds.
    """
    users = {
        "walk.cuh": "blending",
        "sort.cuh": "long_lists",
        "loss.cu": "loss",
        "optimize.cu": "adam",
        "voxels.cu": "voxels",
    }
    for name, example in users.items():
        text = (Sources().root / "kernels" / name).read_text()
        for number, found in enumerate(re.finditer(r"__sync(threads|warp)\(\);", text)):
            yield pytest.param(name, found.span(), "", example, id=f"{name}-barrier-{number}")
    for name, old, new, example in [
        ("walk.cuh", "!__syncthreads_or(transmittance > 0.0f)", "false", "blending"),
        ("buckets.cu", "kAllLanes, behind, 1", "kAllLanes, behind, 2", "blending"),
        ("accumulate.cuh", "low : high, Offset", "low : high, 1", "hash_encoding"),
        ("accumulate.cuh", "__shfl_sync(group,", "__shfl_sync(kAllLanes,", "hash_encoding"),
        ("device.cuh", "value, kWarp - 1", "value, kWarp - 2", "compositing"),
    ]:
        at = (Sources().root / "kernels" / name).read_text().index(old)
        yield pytest.param(name, (at, at + len(old)), new, example, id=f"{name}-{new}")


class _BoundedLists(Emulator):
    """A broken sort lists what lay in unwritten memory, and the blend would crash on reading it."""

    def __call__(self, kernel, threads, *given, **options):
        super().__call__(kernel, threads, *given, **options)
        if kernel == "list_pairs":
            self._count = given[1]
        elif kernel == "sort_lists":
            given[-1].clamp_(0, self._count - 1)


def test_bounding_the_lists_is_no_breakage_itself():
    findings = check_cuda(_BoundedLists(), [examples.long_lists])
    assert {finding.passed for finding in findings} == {True}


@pytest.mark.parametrize(("name", "span", "new", "example"), list(_breakages()))
@pytest.mark.slow
def test_a_broken_kernel_is_noticed(tmp_path, monkeypatch, name, span, new, example):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    root = shutil.copytree(Sources().root, tmp_path / "cuda_ext")
    text = (root / "kernels" / name).read_text()
    (root / "kernels" / name).write_text(text[: span[0]] + new + text[span[1] :])
    emulator = _BoundedLists(sources=Sources(root), flags=("-O1",))
    with pytest.raises(KernelError, match=r"MISMATCH|\(line \d+, block"):  # noqa: PT012
        for finding in check_cuda(emulator, [getattr(examples, example)]):
            require_agreement([finding], "the emulator")
