// The operations of splats, and Adam. nerfcore/kernels/interface.py specifies each operation.
#pragma once

#include <array>
#include <vector>

#include "maths.h"
#include "tiles.h"
#include "transpose.h"

namespace nc {

using Color = std::array<float, 3>;

// The splats to work on: the first `count`, or those that `indices` lists.
struct Selection {
  int64_t count, columns;
  const int64_t* indices = nullptr;

  int64_t operator[](int64_t i) const { return indices ? indices[i] : i; }
};

// Adam's moments and one step's settings. It changes the first `active` columns, a multiple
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

void bounding_spheres(const float* splats, Selection selection, Spheres spheres);
int64_t cull(Spheres spheres, const std::vector<Frustum>& frustums, int64_t* visible);
void tally_view(const float* projected, const float* d_projected, Selection selection,
                const Tally& tally);

void project(const float* splats, Selection selection, int degree, const Camera& camera,
             float* projected);
void project_backward(const float* splats, Selection selection, int degree, const Camera& camera,
                      const float* d_projected, float* d_splats);
void project_update(float* splats, Selection selection, int degree, const Camera& camera,
                    const float* d_projected, const AdamState& state, Spheres spheres);

using PieceLists = PieceListsOf<int64_t>;

struct PieceGradients {
  PieceTable batch;
  PieceLists lists;
  const float* d_projected;
  BatchTally tally;
};

void mark_pieces(const float* splats, Selection all, const PieceTable& batch, int* masks,
                 int64_t* sizes);
void project_pieces(const float* splats, Selection all, int degree, const PieceTable& batch,
                    const PieceLists& lists, float* projected);
void project_pieces_backward(const float* splats, Selection all, int degree,
                             const PieceGradients& given, float* d_splats);
void project_pieces_update(float* splats, Selection all, int degree, const PieceGradients& given,
                           const AdamState& state);

// Activated parameters, an array each. `colors` is null, or has `color_stride` floats a splat.
template <class Float>
struct Gaussians {
  Float *means, *quats, *scales, *opacities, *colors;
  int64_t count, color_stride;
};

void project_gaussians(const Gaussians<const float>& gaussians, int degree, const Camera& camera,
                       float* projected);
void project_gaussians_backward(const Gaussians<const float>& gaussians, int degree,
                                const Camera& camera, const float* d_projected,
                                const Gaussians<float>& gradients);

struct Features {
  const float* values;
  int channels;
};

void blend_features(const float* projected, Tiles& tiles, Features features, float* image);
void blend_features_backward(const float* projected, const Tiles& tiles, Features features,
                             const float* image, const float* d_image, bool absgrad,
                             float* d_projected, float* d_features);
void blend(const float* projected, Tiles& tiles, Color background, float* image);
void blend_backward(const float* projected, const Tiles& tiles, const float* image,
                    const float* d_image, bool absgrad, float* d_projected);

void planes(const float* splats, Selection selection, const Camera& camera, float* out);
void planes_backward(const float* splats, Selection selection, const Camera& camera,
                     const float* d_planes, float* d_splats);
// These projected splats, and their gradient, have planes in place of colours.
void median_planes(const float* projected, Tiles& tiles, float* values, int32_t* chosen);
void agreement(const float* projected, const Tiles& tiles, const float* depths, AgreementRule rule,
               float* image, float* d_projected);

struct LossInput {
  const float* image;
  const uint8_t* target;
  const uint8_t* valid;  // may be null
  int height, width, target_channels;
  Color background;
  int first_row, end_row;
  int first_own, end_own;
  float l1_weight, ssim_weight;
};
double photometric_loss(const LossInput& input, float* d_image);

void adam(float* values, float* gradient, Selection selection, const AdamState& state);

void shrink_backward(const float* splats, Selection selection, float opacity_weight,
                     float scale_weight, float* d_splats);
void perturb(float* splats, Selection selection, float strength, uint32_t key);

}  // namespace nc
