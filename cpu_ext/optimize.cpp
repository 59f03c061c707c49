// The passes that change splats in place.
#include "adam.h"
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

constexpr int kRowsPerTask = 1024;

}  // namespace

void adam(float* values, float* gradient, Selection selection, const AdamState& state) {
  run_ranges(selection.count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    const RowAdam adam(state);
    const int64_t active = state.active, stride = selection.columns;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t row = selection[i];
      float* grad = gradient + row * stride;
      adam.update(row, values + row * stride, grad);
      // Most of a hash table's gradient is zero already, and its cache lines then stay clean.
      for (int64_t at = 0; at < active; at += kLanes)
        if (!all(Vec::load(grad + at) == 0.0f)) Vec(0.0f).store(grad + at);
    }
  });
}

void shrink_backward(const float* splats, Selection selection, float opacity_weight,
                     float scale_weight, float* d_splats) {
  run_ranges(selection.count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      Vec row[splat::kGeometry], d_row[splat::kGeometry] = {};
      consecutive_rows(splats, selection.columns, first, end).load<splat::kGeometry>(row);
      add_shrink_gradient(row, opacity_weight, scale_weight, d_row);
      consecutive_rows(d_splats, selection.columns, first, end)
          .store<splat::kGeometry, true>(d_row);
    }
  });
}

void perturb(float* splats, Selection selection, float strength, uint32_t key) {
  run_ranges(selection.count, kRowsPerTask, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes) {
      const Bits counter = (Bits(lane_numbers()) + uint32_t(first)) * 6u;
      const auto draw = [&](unsigned i) { return to_float(Ints(random_bits(key, counter + i))); };
      Vec row[splat::kGeometry], noise[3];
      for (unsigned i = 0; i < 3; ++i) noise[i] = standard_normal(draw(2 * i), draw(2 * i + 1));
      const auto rows = consecutive_rows(splats, selection.columns, first, end);
      rows.load<splat::kGeometry>(row);
      perturb_mean(row, noise, strength);
      rows.store<4>(row);
    }
  });
}

}  // namespace nc
