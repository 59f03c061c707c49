// The operations of splats, and Adam. nerfcore/kernels/interface.py specifies each operation.
#pragma once

#include <array>
#include <vector>

#include "maths.h"
#include "tiles.h"
#include "transpose.h"

namespace nc {

using Color = std::array<float, 3>;

// The rows of a table to work on: its first ones, unless others are chosen.
struct Shape {
  int64_t rows, columns;
  const int64_t* chosen = nullptr;

  int64_t operator[](int64_t i) const { return chosen ? chosen[i] : i; }
};

// An update, and the moments that it goes with. It changes the first `active` columns, a multiple
// of 16.
struct AdamState {
  float *first, *second;
  int64_t stride;  // of the moments
  const float* rates;
  int64_t active;
  AdamStep step;
  bool sparse;
};

struct Spheres {
  float* data;  // (4, count), or null
  int64_t count;
};

struct Tally {
  float *gradient, *views, *weight;
  int column;
  float x_factor, y_factor, weight_factor;
};

void bounding_spheres(const float* splats, Shape shape, Spheres spheres);
int64_t cull(Spheres spheres, const std::vector<Frustum>& frustums, int64_t* visible);
void tally_view(const float* screen, const float* d_screen, Shape shape, const Tally& tally);

void project(const float* splats, Shape shape, int degree, const Camera& camera, float* screen);
void project_backward(const float* splats, Shape shape, int degree, const Camera& camera,
                      const float* d_screen, float* d_splats);
void project_update(float* splats, Shape shape, int degree, const Camera& camera,
                    const float* d_screen, const AdamState& state, Spheres spheres);

// Activated parameters, an array each. `colors` is null, or has `color_stride` floats a splat.
template <class Float>
struct Gaussians {
  Float *means, *quats, *scales, *opacities, *colors;
  int64_t count, color_stride;
};

void project_gaussians(const Gaussians<const float>& gaussians, int degree, const Camera& camera,
                       float* screen);
void project_gaussians_backward(const Gaussians<const float>& gaussians, int degree,
                                const Camera& camera, const float* d_screen,
                                const Gaussians<float>& gradients);

struct Features {
  const float* values;
  int channels;
};

void blend_features(const float* screen, Tiles& tiles, Features features, float* image);
void blend_features_backward(const float* screen, const Tiles& tiles, Features features,
                             const float* image, const float* d_image, bool absgrad,
                             float* d_screen, float* d_features);
void blend(const float* screen, Tiles& tiles, Color background, float* image);
void blend_backward(const float* screen, const Tiles& tiles, const float* image,
                    const float* d_image, bool absgrad, float* d_screen);

struct LossInput {
  const float* image;
  const uint8_t* target;
  const uint8_t* valid;  // may be null
  int height, width, target_channels;
  Color background;
  int first_row, end_row;
  float l1_weight, ssim_weight;
};
double photometric_loss(const LossInput& input, float* d_image);

void adam(float* values, float* gradient, Shape shape, const AdamState& state);

void shrink_backward(const float* splats, Shape shape, float opacity_weight, float scale_weight,
                     float* d_splats);
void perturb(float* splats, Shape shape, float strength, uint32_t key);

}  // namespace nc
