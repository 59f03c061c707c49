// A batch of views, each cut into pieces. nerfcore/kernels/pieces.py describes the operations.
#pragma once

namespace nc {

struct BatchView {
  Camera camera;
  Frustum frustum;
  float first_piece, end_piece;
};

struct PieceRows {
  float top, bottom;

  template <class T>
  NC_INLINE auto overlaps(const T* splat) const {
    const T y = splat[projected::kY], radius = splat[projected::kRadiusY];
    return (y + radius > top) & (y - radius < bottom);
  }
};

// The views, and after them the pieces.
struct PieceTable {
  const BatchView* views;
  int view_count;

  NC_INLINE PieceTable(const float* table, int count)
      : views(reinterpret_cast<const BatchView*>(table)), view_count(count) {}

  NC_INLINE const PieceRows& rows(int piece) const {
    return reinterpret_cast<const PieceRows*>(views + view_count)[piece];
  }
};

// Which splats each piece lists: a bit each, in words of kMaskBits. `ends` has, for each word, the
// number of bits up to its end, through all pieces. Both are (pieces, words).
template <class Index>
struct PieceListsOf {
  const int* masks;
  const Index* ends;
  long long words;

  // For the splats from this one to the end of its word.
  NC_INLINE unsigned bits(int piece, long long splat) const {
    return unsigned(masks[piece * words + splat / kMaskBits]) >> splat % kMaskBits;
  }

  // The row that follows those of the splat's word.
  NC_INLINE long long end(int piece, long long splat) const {
    return ends[piece * words + splat / kMaskBits];
  }
};

// Densification's sums over views. `gradient` is null if none are wanted.
struct BatchTally {
  float *gradient, *views, *weight;
  int column;
  float gradient_factor, weight_factor;

  NC_INLINE void add(long long splat, const Camera& camera, float x, float y, float blended) const {
    if (!gradient) return;
    x *= gradient_factor * camera.width, y *= gradient_factor * camera.height;
    gradient[splat] += sqrt(x * x + y * y);
    views[splat] += 1.0f;
    weight[splat] += blended * weight_factor;
  }
};

// Of a row of parameters: 1 if its bounding sphere lies outside, and else 0.
template <class T>
NC_INLINE T misses_frustum(const Frustum& frustum, const T* row) {
  const T *mean = row + splat::kMean, *log_scale = row + splat::kLogScale;
  const T largest = max(max(log_scale[0], log_scale[1]), log_scale[2]);
  return frustum_misses(frustum, mean[0], mean[1], mean[2], largest);
}

}  // namespace nc
