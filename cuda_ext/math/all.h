// The maths of every back end, in the order in which its headers need each other.
#pragma once

// clang-format off
#include "constants.h"
#include "layout.h"
#include "activation.h"
#include "harmonics.h"
#include "footprint.h"
#include "projection.h"
#include "frustum.h"
#include "pieces.h"
#include "blend.h"
#include "surface.h"
#include "ssim.h"
#include "adam.h"
#include "random.h"
#include "mcmc.h"
#include "march.h"
#include "trilinear.h"
#include "composite.h"
#include "voxel.h"
// clang-format on
