// One splat over one pixel, front to back. The backward pass goes front to back too.
#pragma once

namespace nc {

// A projected splat, rearranged so that alpha is one power of two.
template <class T>
struct BlendSplat {
  T x, y, xx, xy, yy, log2_opacity;
  T color[3];

  NC_INLINE static BlendSplat from_row(const T* row) {
    using namespace projected;
    return {row[kX],
            row[kY],
            -0.5f * kLog2E * row[kConicXX],
            -kLog2E * row[kConicXY],
            -0.5f * kLog2E * row[kConicYY],
            kLog2E * log(row[kOpacity]),
            {row[kColor], row[kColor + 1], row[kColor + 2]}};
  }

  // Zero where the splat is skipped.
  NC_INLINE T alpha(T pixel_x, T pixel_y) const {
    const T dx = x - pixel_x, dy = y - pixel_y;
    const T power = (xx * dx + xy * dy) * dx + (yy * dy * dy + log2_opacity);
    return select(power >= kLog2MinAlpha, exp2(min(power, T(kLog2MaxAlpha))), T(0.0f));
  }
};

// The splat's share of the pixel; moves the transmittance on. A finished pixel keeps its last
// transmittance with the sign flipped, which spares a flag.
template <class T>
NC_INLINE T blend_weight(T alpha, T& transmittance) {
  const T weight = transmittance * alpha, after = transmittance - weight;
  const auto open = after >= kMinTransmittance;
  transmittance = select(open, after, -abs(transmittance));
  return select(open, weight, T(0.0f));
}

// A pixel without a gradient is masked, or another rank's. The backward pass takes it as finished.
NC_INLINE bool is_scored(const float* d_pixel, int channels = 3) {
  for (int c = 0; c < channels; ++c)
    if (d_pixel[c] != 0.0f) return true;
  return false;
}

// Whether the blend left a gradient in this row. Many splats are hidden or outside the view.
NC_INLINE bool has_gradient(const float* d_row) {
  bool found = false;
  for (int i = 0; i < projected::kWeight; ++i) found |= d_row[i] != 0.0f;
  return found;
}

// A splat's sums over pixels, from which its gradient follows.
template <class T>
struct BlendSums {
  // Indexed like a projected splat's gradient, but with moments of d_power for the centre, conic
  // and opacity.
  T sum[projected::kColumns];

  NC_INLINE BlendSums() {
    for (int i = 0; i < projected::kColumns; ++i) sum[i] = T(0.0f);
  }

  // `behind` is d_pixel . (the colour that this splat and all behind it add), and is moved on.
  NC_INLINE void add(const BlendSplat<T>& splat, T pixel_x, T pixel_y, T alpha, T weight,
                     const T* d_pixel, T& behind) {
    add_geometry(splat, pixel_x, pixel_y, alpha, weight, weight * dot3(splat.color, d_pixel),
                 behind);
    for (int c = 0; c < 3; ++c) sum[projected::kColor + c] += weight * d_pixel[c];
  }

  // All sums but the colour's. `own` is d_pixel . (the colour that this splat adds).
  NC_INLINE void add_geometry(const BlendSplat<T>& splat, T pixel_x, T pixel_y, T alpha, T weight,
                              T own, T& behind) {
    using namespace projected;
    const T odds = alpha / (1.0f - alpha);
    behind -= own;
    // A clamped alpha has no gradient. The margin covers the rounding of exp2.
    const auto moves = (weight > 0.0f) & (alpha < kMaxAlpha - 1e-6f);
    const T d_power = select(moves, own - behind * odds, T(0.0f));
    const T dx = splat.x - pixel_x, dy = splat.y - pixel_y;
    const T along_x = d_power * dx, along_y = d_power * dy;
    sum[kX] += along_x;
    sum[kY] += along_y;
    sum[kConicXX] += along_x * dx;
    sum[kConicXY] += along_x * dy;
    sum[kConicYY] += along_y * dy;
    sum[kOpacity] += d_power;
    sum[kWeight] += weight;
    sum[kAbsX] += abs((splat.xx + splat.xx) * along_x + splat.xy * along_y);
    sum[kAbsY] += abs(splat.xy * along_x + (splat.yy + splat.yy) * along_y);
  }
};

// Turns the sums of a visible splat into its gradient, in place.
template <class T>
NC_INLINE void finish_blend_gradient(const T* row, T* sum) {
  using namespace projected;
  const T along_x = sum[kX], along_y = sum[kY];
  sum[kX] = -(row[kConicXX] * along_x + row[kConicXY] * along_y);
  sum[kY] = -(row[kConicXY] * along_x + row[kConicYY] * along_y);
  sum[kConicXX] = -0.5f * sum[kConicXX];
  sum[kConicXY] = -sum[kConicXY];
  sum[kConicYY] = -0.5f * sum[kConicYY];
  sum[kOpacity] = sum[kOpacity] / row[kOpacity];
  sum[kAbsX] = sum[kAbsX] * (1.0f / kLog2E);
  sum[kAbsY] = sum[kAbsY] * (1.0f / kLog2E);
}

}  // namespace nc
