// The passes that change splats in place.
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

constexpr int kRowsPerTask = 1024;
constexpr int kGeometry = 12;  // the columns before the harmonics, rounded up to whole vectors of 4

}  // namespace

void adam(float* values, float* gradient, float* first, float* second, Shape shape,
          const float* rates, int64_t active, const AdamStep& step) {
  run_ranges(shape.rows, kRowsPerTask, [=](int64_t begin, int64_t end) {
    const AdamStep constants = step;  // a local, which no store below can alias
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < active; column += kLanes) {
        const int64_t i = row * shape.columns + column;
        Vec value = Vec::load(values + i), m = Vec::load(first + i), v = Vec::load(second + i);
        adam_update(constants, Vec::load(rates + column), Vec::load(gradient + i), value, m, v);
        value.store(values + i);
        m.store(first + i);
        v.store(second + i);
        Vec(0.0f).store(gradient + i);
      }
    }
  });
}

void shrink_backward(const float* splats, Shape shape, float opacity_weight, float scale_weight,
                     float* d_splats) {
  run_ranges(shape.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      Vec row[kGeometry], d_row[kGeometry] = {};
      consecutive_rows(splats, shape.columns, first, end).load<kGeometry>(row);
      add_shrink_gradient(row, opacity_weight, scale_weight, d_row);
      consecutive_rows(d_splats, shape.columns, first, end).store<kGeometry, true>(d_row);
    }
  });
}

void perturb(float* splats, Shape shape, float strength, uint32_t key) {
  run_ranges(shape.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      const Bits counter = (Bits(lane_numbers()) + uint32_t(first)) * 6u;
      const auto draw = [&](unsigned i) { return to_float(Ints(random_bits(key, counter + i))); };
      Vec row[kGeometry], noise[3];
      for (unsigned i = 0; i < 3; ++i) noise[i] = standard_normal(draw(2 * i), draw(2 * i + 1));
      const auto rows = consecutive_rows(splats, shape.columns, first, end);
      rows.load<kGeometry>(row);
      perturb_mean(row, noise, strength);
      rows.store<4>(row);
    }
  });
}

}  // namespace nc
