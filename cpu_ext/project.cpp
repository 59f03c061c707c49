// Projection with harmonics, one splat a lane.
#include <type_traits>

#include "adam.h"
#include "kernels.h"
#include "threads.h"
#include "transpose.h"

namespace nc {
namespace {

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

template <int Degree>
void project_range(const float* splats, const Selection selection, int64_t begin, int64_t end,
                   const Camera& camera, float* projected) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const int64_t stride = selection.columns;
  for (int64_t first = begin; first < end; first += kLanes) {
    const Rows rows(splats, stride, int(std::min<int64_t>(kLanes, end - first)),
                    [&](int lane) { return selection[first + lane]; });
    for (int64_t i = first + kLanes; i < std::min(end, first + 2 * kLanes); ++i)
      prefetch_row<kColumns>(splats + selection[i] * stride);
    Vec row[kColumns], out[projected::kColumns];
    rows.template load<kFirstLine>(row);
    const Mask visible = Projection<Vec>(row, camera).write(camera, out);
    if (!any(visible)) {
      std::fill_n(projected + first * projected::kColumns, rows.count * projected::kColumns, 0.0f);
      continue;
    }
    if constexpr (Degree > 0) rows.template load<kColumns, kFirstLine>(row);
    const ViewColor<Degree, Vec> view(row, camera);
    for (int c = 0; c < 3; ++c) out[projected::kColor + c] = view.color[c];
    for (Vec& column : out) column = select(visible, column, 0.0f);
    consecutive_rows(projected, projected::kColumns, first, end)
        .template store<projected::kColumns>(out);
  }
}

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

template <int Degree>
void project_range_backward(const float* splats, const Selection selection, int64_t begin,
                            int64_t end, const Camera& camera, const float* d_projected,
                            float* d_splats) {
  constexpr int kColumns = splat::padded_columns(Degree);
  for_gradients<Degree>(
      splats, selection, begin, end, camera, d_projected,
      [&](int64_t row) { prefetch_row<kColumns>(d_splats + row * selection.columns); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        Rows(d_splats, selection.columns, lanes, index).template store<kColumns, true>(d_row);
      });
}

template <int Degree>
void project_range_update(float* splats, const Selection selection, int64_t begin, int64_t end,
                          const Camera& camera, const float* d_projected, const AdamState& state,
                          Spheres spheres) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const RowAdam adam(state);
  const auto update = [&](int64_t row, const float* gradient) {
    float* values = splats + row * selection.columns;
    adam.update(row, values, gradient);
    if (spheres.data) store_sphere(values, spheres.data, spheres.count, row);
  };
  for_gradients<Degree>(
      splats, selection, begin, end, camera, d_projected, [&](int64_t row) { adam.prefetch(row); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        alignas(64) float gradients[kLanes][kColumns];
        consecutive_rows(gradients[0], kColumns, 0, kLanes).template store<kColumns>(d_row);
        for (int lane = 0; lane < lanes; ++lane) update(index(lane), gradients[lane]);
      });
  if (state.sparse) return;
  alignas(64) static constexpr float kNone[kColumns] = {};
  for (int64_t i = begin; i < end; ++i)
    if (!has_gradient(d_projected + i * projected::kColumns)) update(selection[i], kNone);
}

}  // namespace

void project(const float* splats, Selection selection, int degree, const Camera& camera,
             float* projected) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(selection.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range<decltype(fixed)::value>(splats, selection, begin, end, camera, projected);
    });
  });
}

void project_backward(const float* splats, Selection selection, int degree, const Camera& camera,
                      const float* d_projected, float* d_splats) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(selection.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range_backward<decltype(fixed)::value>(splats, selection, begin, end, camera,
                                                     d_projected, d_splats);
    });
  });
}

void project_update(float* splats, Selection selection, int degree, const Camera& camera,
                    const float* d_projected, const AdamState& state, Spheres spheres) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(selection.count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range_update<decltype(fixed)::value>(splats, selection, begin, end, camera,
                                                   d_projected, state, spheres);
    });
  });
}

}  // namespace nc
