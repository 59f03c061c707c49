// What the projections of parameter rows share.
#pragma once

#include <type_traits>

#include "adam.h"
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {

constexpr int kSplatsPerTask = 1024;
constexpr int kFirstLine = splat::kLine;  // the geometry and the base colour share a cache line

template <class Task>
void with_degree(int degree, const Task& task) {
  if (degree == 0) task(std::integral_constant<int, 0>());
  if (degree == 1) task(std::integral_constant<int, 1>());
  if (degree == 2) task(std::integral_constant<int, 2>());
  if (degree == 3) task(std::integral_constant<int, 3>());
}

template <int Columns>
NC_INLINE void prefetch_row(const float* row) {
  for (int column = 0; column < Columns; column += kFirstLine) __builtin_prefetch(row + column);
}

// Projection::write, compiled once. Inlined copies would fuse different multiply-adds, and a splat
// would then round differently under Grendel.
[[gnu::noinline]] Mask project_geometry(const Vec* row, const Camera& camera, Vec* out);

// Calls prefetch(row) ahead of each splat that has a gradient, and take(lanes, index, d_row) for
// each vector of them, where index(lane) is the row.
template <int Degree, class Prefetch, class Take>
NC_INLINE void for_gradients(const float* splats, const Selection selection, int64_t begin,
                             int64_t end, const Camera& camera, const float* d_projected,
                             const Prefetch& prefetch, const Take& take) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const int64_t stride = selection.columns;
  // Many splats are hidden or outside the view, so lanes are filled with the others alone.
  int64_t chosen[kSplatsPerTask];
  int count = 0;
  for (int64_t i = begin; i < end; ++i) {
    chosen[count] = i;
    count += has_gradient(d_projected + i * projected::kColumns);
  }
  for (int first = 0; first < count; first += kLanes) {
    const int lanes = std::min(kLanes, count - first);
    const auto position = [&](int lane) { return chosen[first + lane]; };
    const auto index = [&](int lane) { return selection[position(lane)]; };
    Vec row[kColumns], d_out[projected::kColumns], d_row[kColumns];
    Rows(splats, stride, lanes, index).template load<kColumns>(row);
    Rows(d_projected, projected::kColumns, lanes, position)
        .template load<projected::kColumns>(d_out);
    // In two bursts, as a core can wait for only so many cache lines at once.
    for (int i = first + kLanes; i < std::min(count, first + 2 * kLanes); ++i)
      prefetch_row<kColumns>(splats + selection[chosen[i]] * stride);
    Projection<Vec>(row, camera).backward(camera, d_out, d_row);
    for (int i = first + kLanes; i < std::min(count, first + 2 * kLanes); ++i)
      prefetch(selection[chosen[i]]);
    ViewColor<Degree, Vec>(row, camera).backward(row, d_out + projected::kColor, d_row);
    for (int i = splat::columns(Degree); i < kColumns; ++i) d_row[i] = 0.0f;
    take(lanes, index, d_row);
  }
}

}  // namespace nc
