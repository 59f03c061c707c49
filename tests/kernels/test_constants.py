import math
import os
import struct

import pytest

from nerfcore.kernels import layout
from nerfcore.kernels.constants import SOURCE_ROOT, read_constants, real
from nerfcore.kernels.cuda.accumulation import VARIANTS
from nerfcore.kernels.cuda.sources import Sources

from support.commands import run

HEADER = SOURCE_ROOT / "math/constants.h"


def test_python_reads_what_the_compiler_does(tmp_path):
    constants = read_constants(HEADER)
    assert len(constants) == HEADER.read_text().count("constexpr")
    checks = [f"static_assert(nc::{name} == float({value}));" for name, value in constants.items()]
    (tmp_path / "check.cpp").write_text("\n".join([f'#include "{HEADER}"', *checks]))
    run([os.environ.get("CXX", "c++"), "-std=c++17", "-fsyntax-only", tmp_path / "check.cpp"])


def test_a_line_that_python_cannot_read_is_refused(tmp_path):
    (tmp_path / "bad.h").write_text("constexpr int kOne = 1, kTwo = 2;")
    with pytest.raises(ValueError, match="kTwo = 2;` is not one literal"):
        read_constants(tmp_path / "bad.h")


def test_derived_constants_follow_their_sources():
    assert real("kLog2MinAlpha") == pytest.approx(math.log2(layout.MIN_ALPHA), rel=1e-8)
    assert real("kLog2MaxAlpha") == pytest.approx(math.log2(layout.MAX_ALPHA), rel=1e-8)
    assert math.isclose(layout.SH_CONSTANT, (4 * math.pi) ** -0.5, rel_tol=1e-15)
    assert {f"blend_backward_{name}" for name in VARIANTS} < set(Sources().signatures)


def test_structs_are_packed_as_they_are_declared():
    kernels = Sources().signatures.values()
    formats = {each.type: each.format for kernel in kernels for each in kernel.parameters}
    assert formats["MarchGrid"] == "ffffffiifff"
    assert struct.calcsize(formats["Frustum"]) == 4 * 5 * 5
    assert formats["Levels"] == "I" * 3 * 64
