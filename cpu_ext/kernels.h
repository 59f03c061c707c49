// The operations of splats, and Adam. nerfcore/kernels/interface.py specifies each operation.
#pragma once

#include <array>

#include "maths.h"
#include "tiles.h"

namespace nc {

using Color = std::array<float, 3>;

// The rows of a table to work on: its first ones, unless others are chosen.
struct Shape {
  int64_t rows, columns;
  const int64_t* chosen = nullptr;

  int64_t operator[](int64_t i) const { return chosen ? chosen[i] : i; }
};

void project(const float* splats, Shape shape, int degree, const Camera& camera, float* screen);
void project_backward(const float* splats, Shape shape, int degree, const Camera& camera,
                      const float* d_screen, float* d_splats);

void blend(const float* screen, Tiles& tiles, Color background, float* image);
void blend_backward(const float* screen, const Tiles& tiles, const float* image,
                    const float* d_image, bool absolute_pull, float* d_screen);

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

// Updates the first `active` columns, a multiple of 16, and clears their gradient.
void adam(float* values, float* gradient, float* first, float* second, Shape shape,
          const float* rates, int64_t active, const AdamStep& step, bool sparse);

void shrink_backward(const float* splats, Shape shape, float opacity_weight, float scale_weight,
                     float* d_splats);
void perturb(float* splats, Shape shape, float strength, uint32_t key);

}  // namespace nc
