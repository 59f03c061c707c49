// One splat over one pixel, front to back. The backward pass goes front to back too.
#pragma once

namespace nc {

template <class T>
struct BlendSplat {
  T xx, xy, yy;  // the conic, scaled so that the falloff is a power of two
  T opacity;
  T color[3];

  template <class Stored>
  NC_INLINE explicit BlendSplat(const Stored* row)
      : xx(-0.5f * kLog2E * row[screen::kConicXX]),
        xy(-kLog2E * row[screen::kConicXY]),
        yy(-0.5f * kLog2E * row[screen::kConicYY]),
        opacity(row[screen::kOpacity]),
        color{row[screen::kColor], row[screen::kColor + 1], row[screen::kColor + 2]} {}
};

template <class T>
struct Coverage {
  T alpha;   // zero where the splat is skipped
  T weight;  // its share of the pixel
  T before;  // the transmittance in front of it

  // (dx, dy) runs from the pixel to the splat's centre. A finished pixel keeps its last
  // transmittance with the sign flipped, which spares a flag.
  NC_INLINE Coverage(const BlendSplat<T>& splat, T dx, T dy, T& transmittance) {
    const T power = (splat.xx * dx + splat.xy * dy) * dx + splat.yy * dy * dy;
    const T raw = splat.opacity * exp2(min(max(power, T(-30.0f)), T(0.0f)));
    before = transmittance;
    alpha = select(raw >= kMinAlpha, min(raw, T(kMaxAlpha)), T(0.0f));
    const T after = before - before * alpha;
    const auto open = after >= kMinTransmittance;
    transmittance = select(open, after, -abs(before));
    alpha = select(open, alpha, T(0.0f));
    weight = before * alpha;
  }
};

// A splat's sums over pixels, from which its gradient follows.
template <class T>
struct BlendSums {
  // Indexed like a screen gradient, but with moments of d_power for the centre, conic and opacity.
  T sum[screen::kColumns];

  NC_INLINE BlendSums() {
    for (int i = 0; i < screen::kColumns; ++i) sum[i] = T(0.0f);
  }

  // `behind` is d_pixel . (the colour that this splat and all behind it add), and is moved on.
  NC_INLINE void add(const BlendSplat<T>& splat, const Coverage<T>& coverage, T dx, T dy,
                     const T* d_pixel, T& behind) {
    using namespace screen;
    const T own = dot3(splat.color, d_pixel);
    behind -= coverage.weight * own;
    const T d_alpha = coverage.before * own - behind / (1.0f - coverage.alpha);
    const T d_power = select(coverage.alpha < kMaxAlpha, d_alpha * coverage.alpha, T(0.0f));
    const T along_x = d_power * dx, along_y = d_power * dy;
    sum[kX] += along_x;
    sum[kY] += along_y;
    sum[kConicXX] += along_x * dx;
    sum[kConicXY] += along_x * dy;
    sum[kConicYY] += along_y * dy;
    sum[kOpacity] += d_power;
    for (int c = 0; c < 3; ++c) sum[kColor + c] += coverage.weight * d_pixel[c];
    sum[kWeight] += coverage.weight;
    sum[kAbsX] += abs((splat.xx + splat.xx) * along_x + splat.xy * along_y);
    sum[kAbsY] += abs(splat.xy * along_x + (splat.yy + splat.yy) * along_y);
  }
};

// Turns the sums of a visible splat into its gradient, in place.
template <class T>
NC_INLINE void finish_blend_gradient(const T* row, T* sum) {
  using namespace screen;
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
