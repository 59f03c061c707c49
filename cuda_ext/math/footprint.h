// The ellipse within which a projected splat's alpha reaches kMinAlpha.
#pragma once

namespace nc {

// The value of d'Qd on that ellipse.
template <class T>
NC_INLINE T footprint_level(T opacity) {
  return 2.0f * log(max(opacity * (1.0f / kMinAlpha), T(1.0f))) + kFootprintSlack;
}

template <class T>
struct Footprint {
  T x, y, radius_y, inverse_radius_y;
  T slope;       // of the line through the middles of the horizontal chords
  T half_chord;  // at the centre
  T widest_dy;   // where the ellipse is furthest right

  NC_INLINE explicit Footprint(const T* row) {
    using namespace projected;
    x = row[kX];
    y = row[kY];
    radius_y = row[kRadiusY];
    inverse_radius_y = 1.0f / radius_y;
    const T inverse_xx = 1.0f / row[kConicXX];
    slope = -row[kConicXY] * inverse_xx;
    half_chord = sqrt(footprint_level(row[kOpacity]) * inverse_xx);
    widest_dy = slope * radius_y * (radius_y / row[kRadiusX]);
  }

  // The x interval covered between the lines y = top and y = bottom; left > right if none.
  NC_INLINE void span(T top, T bottom, T& left, T& right) const {
    const T low = max(top - y, -radius_y), high = min(bottom - y, radius_y);
    const T dy_left = min(max(-widest_dy, low), high), dy_right = min(max(widest_dy, low), high);
    left = x + slope * dy_left - half_chord_at(dy_left);
    right = select(low <= high, x + slope * dy_right + half_chord_at(dy_right), T(-1e30f));
  }

  NC_INLINE T half_chord_at(T dy) const {
    const T along = dy * inverse_radius_y;
    return half_chord * sqrt(max(1.0f - along * along, T(0.0f))) + kFootprintSlack;
  }
};

struct Cells {
  int begin, end;
};

// The cells of `size` pixels, of `count`, that hold a pixel centre between low and high.
NC_INLINE Cells cells_between(float low, float high, int size, int count) {
  const float inverse = 1.0f / size, limit = float(count);
  return {int(min(max((low + 0.5f) * inverse, 0.0f), limit)),
          int(min(max((high - 0.5f) * inverse + 1.0f, 0.0f), limit))};
}

}  // namespace nc
