// SSIM at one pixel, from the Gaussian-weighted moments of an image x and its target y.
#pragma once

namespace nc {

// The weight at this distance from the centre of the normalised 11-tap window with sigma 1.5.
NC_INLINE constexpr float ssim_tap(int distance) {
  constexpr float taps[] = {0.26601172486f, 0.21300553771f, 0.10936068951f,
                            0.03600077213f, 0.00759875814f, 0.00102838008f};
  static_assert(sizeof taps == (kSsimRadius + 1) * sizeof(float), "a tap for each distance");
  return taps[distance];
}

template <class T>
struct Ssim {
  T value;
  T d_mean, d_squares, d_product;  // with respect to E[x], E[xx + yy] and E[xy]

  NC_INLINE Ssim(T mean_x, T mean_y, T squares, T product) {
    constexpr float c1 = 0.01f * 0.01f, c2 = 0.03f * 0.03f;
    const T means_product = mean_x * mean_y, means_squared = mean_x * mean_x + mean_y * mean_y;
    const T light = 2.0f * means_product + c1, light_norm = means_squared + c1;
    const T structure = 2.0f * (product - means_product) + c2;
    const T structure_norm = squares - means_squared + c2;
    const T inverse = 1.0f / (light_norm * structure_norm);
    value = light * structure * inverse;
    d_product = 2.0f * light * inverse;
    d_squares = -value * light_norm * inverse;
    d_mean = 2.0f * inverse *
             (mean_y * (structure - light) - mean_x * value * (structure_norm - light_norm));
  }
};

}  // namespace nc
