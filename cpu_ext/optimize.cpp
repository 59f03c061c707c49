// The passes that change splats in place.
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

constexpr int kRowsPerTask = 1024;

}  // namespace

void adam(float* values, float* gradient, float* first, float* second, Shape shape,
          const float* rates, int64_t active, const AdamStep& step, bool sparse) {
  run_ranges(shape.rows, kRowsPerTask, [=](int64_t begin, int64_t end) {
    const AdamStep constants = step;             // a local, which no store below can alias
    const Vec idle_slope = sparse ? 0.0f : NAN;  // nothing equals NaN
    for (int64_t row = begin; row < end; ++row) {
      for (int64_t column = 0; column < active; column += kLanes) {
        const int64_t i = shape[row] * shape.columns + column;
        const Vec slope = Vec::load(gradient + i);
        const Mask idle = slope == idle_slope;
        if (!any(select(idle, 0.0f, 1.0f) > 0.0f)) continue;
        const Vec before[] = {Vec::load(values + i), Vec::load(first + i), Vec::load(second + i)};
        Vec value = before[0], m = before[1], v = before[2];
        adam_update(constants, Vec::load(rates + column), slope, value, m, v);
        select(idle, before[0], value).store(values + i);
        select(idle, before[1], m).store(first + i);
        select(idle, before[2], v).store(second + i);
        Vec(0.0f).store(gradient + i);
      }
    }
  });
}

void shrink_backward(const float* splats, Shape shape, float opacity_weight, float scale_weight,
                     float* d_splats) {
  run_ranges(shape.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      Vec row[splat::kGeometry], d_row[splat::kGeometry] = {};
      consecutive_rows(splats, shape.columns, first, end).load<splat::kGeometry>(row);
      add_shrink_gradient(row, opacity_weight, scale_weight, d_row);
      consecutive_rows(d_splats, shape.columns, first, end).store<splat::kGeometry, true>(d_row);
    }
  });
}

void perturb(float* splats, Shape shape, float strength, uint32_t key) {
  run_ranges(shape.rows, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      const Bits counter = (Bits(lane_numbers()) + uint32_t(first)) * 6u;
      const auto draw = [&](unsigned i) { return to_float(Ints(random_bits(key, counter + i))); };
      Vec row[splat::kGeometry], noise[3];
      for (unsigned i = 0; i < 3; ++i) noise[i] = standard_normal(draw(2 * i), draw(2 * i + 1));
      const auto rows = consecutive_rows(splats, shape.columns, first, end);
      rows.load<splat::kGeometry>(row);
      perturb_mean(row, noise, strength);
      rows.store<4>(row);
    }
  });
}

}  // namespace nc
