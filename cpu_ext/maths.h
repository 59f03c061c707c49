// The maths shared with the GPU, in the order in which its headers need each other.
#pragma once

// clang-format off
#include "simd.h"
#include "math/layout.h"
#include "math/activation.h"
#include "math/harmonics.h"
#include "math/footprint.h"
#include "math/projection.h"
#include "math/blend.h"
#include "math/ssim.h"
#include "math/adam.h"
#include "math/random.h"
#include "math/mcmc.h"
#include "math/march.h"
#include "math/trilinear.h"
#include "math/composite.h"
// clang-format on
