// Projection with harmonics, one splat a lane.
#include "project.h"

namespace nc {
namespace {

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
    const Mask visible = project_geometry(row, camera, out);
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

Mask project_geometry(const Vec* row, const Camera& camera, Vec* out) {
  return Projection<Vec>(row, camera).write(camera, out);
}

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
