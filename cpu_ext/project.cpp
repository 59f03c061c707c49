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
void project_range(const float* splats, const Shape shape, int64_t begin, int64_t end,
                   const Camera& camera, float* screen) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const int64_t stride = shape.columns;
  for (int64_t first = begin; first < end; first += kLanes) {
    const Rows rows(splats, stride, int(std::min<int64_t>(kLanes, end - first)),
                    [&](int lane) { return shape[first + lane]; });
    for (int64_t i = first + kLanes; i < std::min(end, first + 2 * kLanes); ++i)
      prefetch_row<kColumns>(splats + shape[i] * stride);
    Vec row[kColumns], out[screen::kColumns];
    rows.template load<kFirstLine>(row);
    const Mask visible = Projection<Vec>(row, camera).write(camera, out);
    if (!any(visible)) {
      std::fill_n(screen + first * screen::kColumns, rows.count * screen::kColumns, 0.0f);
      continue;
    }
    if constexpr (Degree > 0) rows.template load<kColumns, kFirstLine>(row);
    const ViewColor<Degree, Vec> view(row, camera);
    for (int c = 0; c < 3; ++c) out[screen::kColor + c] = view.color[c];
    for (Vec& column : out) column = select(visible, column, 0.0f);
    consecutive_rows(screen, screen::kColumns, first, end).template store<screen::kColumns>(out);
  }
}

// Calls prefetch(row) ahead of each splat that has a gradient, and take(lanes, index, d_row) for
// each vector of them, where index(lane) is the row.
template <int Degree, class Prefetch, class Take>
NC_INLINE void for_gradients(const float* splats, const Shape shape, int64_t begin, int64_t end,
                             const Camera& camera, const float* d_screen, const Prefetch& prefetch,
                             const Take& take) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const int64_t stride = shape.columns;
  // Many splats are hidden or outside the view, so lanes are filled with the others alone.
  int64_t chosen[kSplatsPerTask];
  int count = 0;
  for (int64_t i = begin; i < end; ++i) {
    chosen[count] = i;
    count += has_gradient(d_screen + i * screen::kColumns);
  }
  for (int first = 0; first < count; first += kLanes) {
    const int lanes = std::min(kLanes, count - first);
    const auto on_screen = [&](int lane) { return chosen[first + lane]; };
    const auto index = [&](int lane) { return shape[on_screen(lane)]; };
    Vec row[kColumns], d_out[screen::kColumns], d_row[kColumns];
    Rows(splats, stride, lanes, index).template load<kColumns>(row);
    Rows(d_screen, screen::kColumns, lanes, on_screen).template load<screen::kColumns>(d_out);
    // In two bursts, as a core can wait for only so many cache lines at once.
    for (int i = first + kLanes; i < std::min(count, first + 2 * kLanes); ++i)
      prefetch_row<kColumns>(splats + shape[chosen[i]] * stride);
    Projection<Vec>(row, camera).backward(camera, d_out, d_row);
    for (int i = first + kLanes; i < std::min(count, first + 2 * kLanes); ++i)
      prefetch(shape[chosen[i]]);
    ViewColor<Degree, Vec>(row, camera).backward(row, d_out + screen::kColor, d_row);
    for (int i = splat::columns(Degree); i < kColumns; ++i) d_row[i] = 0.0f;
    take(lanes, index, d_row);
  }
}

template <int Degree>
void project_range_backward(const float* splats, const Shape shape, int64_t begin, int64_t end,
                            const Camera& camera, const float* d_screen, float* d_splats) {
  constexpr int kColumns = splat::padded_columns(Degree);
  for_gradients<Degree>(
      splats, shape, begin, end, camera, d_screen,
      [&](int64_t row) { prefetch_row<kColumns>(d_splats + row * shape.columns); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        Rows(d_splats, shape.columns, lanes, index).template store<kColumns, true>(d_row);
      });
}

template <int Degree>
void project_range_update(float* splats, const Shape shape, int64_t begin, int64_t end,
                          const Camera& camera, const float* d_screen, const AdamState& state,
                          Spheres spheres) {
  constexpr int kColumns = splat::padded_columns(Degree);
  const RowAdam adam(state);
  const auto update = [&](int64_t row, const float* gradient) {
    float* values = splats + row * shape.columns;
    adam.update(row, values, gradient);
    if (spheres.data) store_sphere(values, spheres.data, spheres.count, row);
  };
  for_gradients<Degree>(
      splats, shape, begin, end, camera, d_screen, [&](int64_t row) { adam.prefetch(row); },
      [&](int lanes, const auto& index, const Vec* d_row) {
        alignas(64) float gradients[kLanes][kColumns];
        consecutive_rows(gradients[0], kColumns, 0, kLanes).template store<kColumns>(d_row);
        for (int lane = 0; lane < lanes; ++lane) update(index(lane), gradients[lane]);
      });
  if (state.sparse) return;
  alignas(64) static constexpr float kNone[kColumns] = {};
  for (int64_t i = begin; i < end; ++i)
    if (!has_gradient(d_screen + i * screen::kColumns)) update(shape[i], kNone);
}

}  // namespace

void project(const float* splats, Shape shape, int degree, const Camera& camera, float* screen) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(shape.rows, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range<decltype(fixed)::value>(splats, shape, begin, end, camera, screen);
    });
  });
}

void project_backward(const float* splats, Shape shape, int degree, const Camera& camera,
                      const float* d_screen, float* d_splats) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(shape.rows, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range_backward<decltype(fixed)::value>(splats, shape, begin, end, camera, d_screen,
                                                     d_splats);
    });
  });
}

void project_update(float* splats, Shape shape, int degree, const Camera& camera,
                    const float* d_screen, const AdamState& state, Spheres spheres) {
  with_degree(degree, [&](auto fixed) {
    run_ranges(shape.rows, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      project_range_update<decltype(fixed)::value>(splats, shape, begin, end, camera, d_screen,
                                                   state, spheres);
    });
  });
}

}  // namespace nc
