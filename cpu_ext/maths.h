// The maths shared with the GPU, on vectors.
#pragma once

// clang-format off
#include "simd.h"
#include "math/all.h"
// clang-format on
