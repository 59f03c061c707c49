// Projection of activated parameters that lie in separate arrays, one splat a lane.
#include <type_traits>

#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kSplatsPerTask = 1024;

// Calls task(degree as a type, begin, end) over all splats.
template <int Degree = kPlainColor, class Task>
void run_with_degree(int degree, int64_t count, const Task& task) {
  if (degree == Degree)
    run_ranges(count, kSplatsPerTask, [&](int64_t begin, int64_t end) {
      task(std::integral_constant<int, Degree>(), begin, end);
    });
  else if constexpr (Degree < kMaxDegree)
    run_with_degree<Degree + 1>(degree, count, task);
}

// The splats of a vector's lanes, and the moves between their arrays and a vector a column.
struct Lanes {
  const int64_t* splats;
  int count;

  template <int Columns>
  NC_INLINE void load(const float* array, int64_t stride, Vec* to) const {
    constexpr int kTransposed = Columns / 4 * 4;
    const Rows rows(array, stride, count, [&](int lane) { return splats[lane]; });
    if constexpr (kTransposed > 0) rows.template load<kTransposed>(to);
    for (int c = kTransposed; c < Columns; ++c) {
      Floats column;
      for (int lane = 0; lane < kLanes; ++lane) column[lane] = rows.row[lane][c];
      to[c] = column;
    }
  }

  template <int Columns>
  NC_INLINE void store(const Vec* from, float* array, int64_t stride) const {
    constexpr int kTransposed = Columns / 4 * 4;
    const Rows rows(array, stride, count, [&](int lane) { return splats[lane]; });
    if constexpr (kTransposed > 0) rows.template store<kTransposed>(from);
    for (int lane = 0; lane < count; ++lane)
      for (int c = kTransposed; c < Columns; ++c) rows.row[lane][c] = from[c].v[lane];
  }

  NC_INLINE void load_geometry(const Gaussians<const float>& from, Vec* row) const {
    load<3>(from.means, 3, row + splat::kMean);
    load<3>(from.scales, 3, row + splat::kLogScale);
    load<4>(from.quats, 4, row + splat::kRotation);
    load<1>(from.opacities, 1, row + splat::kOpacityLogit);
  }

  template <int Values>
  NC_INLINE void load_colors(const Gaussians<const float>& from, Vec* row) const {
    if (from.colors)
      load<Values>(from.colors, from.color_stride, row + splat::kHarmonics);
    else
      std::fill_n(row + splat::kHarmonics, Values, Vec(0.0f));
  }
};

template <int Values>
NC_INLINE void prefetch_colors(const Gaussians<const float>& gaussians, int64_t splat) {
  if constexpr (Values > 3)
    for (int i = 0; i < Values; i += splat::kLine)
      __builtin_prefetch(gaussians.colors + splat * gaussians.color_stride + i);
}

template <int Degree>
void project_range(const Gaussians<const float>& gaussians, int64_t begin, int64_t end,
                   const Camera& camera, float* projected) {
  constexpr int kValues = ViewColor<Degree, Vec>::kValues;
  for (int64_t first = begin; first < end; first += kLanes) {
    int64_t splats[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) splats[lane] = first + lane;
    const Lanes lanes{splats, int(std::min<int64_t>(kLanes, end - first))};
    for (int64_t i = first + kLanes; i < std::min(end, first + 2 * kLanes); ++i)
      prefetch_colors<kValues>(gaussians, i);
    Vec row[splat::kHarmonics + kValues], out[projected::kColumns];
    lanes.load_geometry(gaussians, row);
    const Mask visible = Projection<Vec, true>(row, camera).write(camera, out);
    if (!any(visible)) {
      std::fill_n(projected + first * projected::kColumns, lanes.count * projected::kColumns, 0.0f);
      continue;
    }
    lanes.load_colors<kValues>(gaussians, row);
    const ViewColor<Degree, Vec> view(row, camera);
    for (int c = 0; c < 3; ++c) out[projected::kColor + c] = view.color[c];
    for (Vec& column : out) column = select(visible, column, 0.0f);
    lanes.store<projected::kColumns>(out, projected, projected::kColumns);
  }
}

template <int Degree>
void project_range_backward(const Gaussians<const float>& gaussians, int64_t begin, int64_t end,
                            const Camera& camera, const float* d_projected,
                            const Gaussians<float>& out) {
  constexpr int kValues = ViewColor<Degree, Vec>::kValues;
  const auto clear = [&](float* array, int64_t stride) {
    if (array) std::fill(array + begin * stride, array + end * stride, 0.0f);
  };
  clear(out.means, 3), clear(out.scales, 3), clear(out.quats, 4), clear(out.opacities, 1);
  clear(out.colors, out.color_stride);

  int64_t chosen[kSplatsPerTask];
  int count = 0;
  for (int64_t i = begin; i < end; ++i) {
    chosen[count] = i;
    count += has_gradient(d_projected + i * projected::kColumns);
  }
  for (int first = 0; first < count; first += kLanes) {
    const Lanes lanes{chosen + first, std::min(kLanes, count - first)};
    Vec row[splat::kHarmonics + kValues], d_row[splat::kHarmonics + kValues],
        d_out[projected::kColumns];
    lanes.load_geometry(gaussians, row);
    lanes.load_colors<kValues>(gaussians, row);
    lanes.load<projected::kColumns>(d_projected, projected::kColumns, d_out);
    for (int i = first + kLanes; i < std::min(count, first + 2 * kLanes); ++i)
      prefetch_colors<kValues>(gaussians, chosen[i]);
    Projection<Vec, true>(row, camera).backward(camera, d_out, d_row);
    ViewColor<Degree, Vec>(row, camera).backward(row, d_out + projected::kColor, d_row);
    lanes.store<3>(d_row + splat::kMean, out.means, 3);
    lanes.store<3>(d_row + splat::kLogScale, out.scales, 3);
    lanes.store<4>(d_row + splat::kRotation, out.quats, 4);
    lanes.store<1>(d_row + splat::kOpacityLogit, out.opacities, 1);
    if (out.colors) lanes.store<kValues>(d_row + splat::kHarmonics, out.colors, out.color_stride);
  }
}

}  // namespace

void project_gaussians(const Gaussians<const float>& gaussians, int degree, const Camera& camera,
                       float* projected) {
  run_with_degree(degree, gaussians.count, [&](auto fixed, int64_t begin, int64_t end) {
    project_range<decltype(fixed)::value>(gaussians, begin, end, camera, projected);
  });
}

void project_gaussians_backward(const Gaussians<const float>& gaussians, int degree,
                                const Camera& camera, const float* d_projected,
                                const Gaussians<float>& gradients) {
  run_with_degree(degree, gaussians.count, [&](auto fixed, int64_t begin, int64_t end) {
    project_range_backward<decltype(fixed)::value>(gaussians, begin, end, camera, d_projected,
                                                   gradients);
  });
}

}  // namespace nc
