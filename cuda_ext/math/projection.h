// A 3D Gaussian seen through a pinhole camera: the EWA approximation and its derivative.
#pragma once

namespace nc {

constexpr float kLeastScale = 1e-20f;  // a scale's gradient vanishes with the scale

// `Activated`: the row holds scales and an opacity in place of their logs and logit.
template <class T, bool Activated = false>
struct Projection {
  Rotation<T> rotation;
  T depth, inverse_depth;
  T tangent[2];  // x/z and y/z
  T clamped[2];  // the same, for the Jacobian
  T center[2];
  T scale[3];
  T jacobian[2][3];  // pixels per world unit
  T axes[2][3];      // the three scaled axes in the image: covariance = axes axes'
  T variance[2];
  T conic[3];
  T opacity;

  NC_INLINE Projection(const T* row, const Camera& camera) : rotation(row + splat::kRotation) {
    const float *view = camera.rotation, dilation = camera.dilation;
    const T* mean = row + splat::kMean;
    T point[3];
    for (int i = 0; i < 3; ++i) {
      point[i] = view[3 * i] * mean[0] + view[3 * i + 1] * mean[1] + view[3 * i + 2] * mean[2] +
                 camera.translation[i];
      scale[i] = Activated ? row[splat::kLogScale + i] : exponential(row[splat::kLogScale + i]);
    }
    depth = point[2];
    inverse_depth = 1.0f / max(depth, T(camera.near));
    const float focal[2] = {camera.fx, camera.fy}, principal[2] = {camera.cx, camera.cy};
    const float size[2] = {camera.width, camera.height};
    for (int i = 0; i < 2; ++i) {
      const float limit = kJacobianLimit * 0.5f * size[i] / focal[i];
      tangent[i] = point[i] * inverse_depth;
      clamped[i] = min(max(tangent[i], T(-limit)), T(limit));
      center[i] = focal[i] * tangent[i] + principal[i];
      for (int j = 0; j < 3; ++j)
        jacobian[i][j] = focal[i] * inverse_depth * (view[3 * i + j] - clamped[i] * view[6 + j]);
      const auto& r = rotation.matrix;
      for (int j = 0; j < 3; ++j)
        axes[i][j] = scale[j] * (jacobian[i][0] * r[0][j] + jacobian[i][1] * r[1][j] +
                                 jacobian[i][2] * r[2][j]);
      variance[i] = dot3(axes[i], axes[i]) + dilation;
    }
    // As a sum of squares, since xx * yy - xy * xy cancels for a needle.
    T undilated = cross(0, 1) * cross(0, 1);
    undilated += cross(1, 2) * cross(1, 2) + cross(2, 0) * cross(2, 0);
    inverse_determinant = 1.0f / (undilated + dilation * (variance[0] + variance[1] - dilation));
    conic[0] = variance[1] * inverse_determinant;
    conic[1] = -dot3(axes[0], axes[1]) * inverse_determinant;
    conic[2] = variance[0] * inverse_determinant;
    opacity = own_opacity =
        Activated ? row[splat::kOpacityLogit] : sigmoid(row[splat::kOpacityLogit]);
    if (camera.antialiased != 0.0f) {
      area_share = max(undilated * inverse_determinant, T(kLeastAreaShare));
      opacity = own_opacity * sqrt(area_share);
    }
  }

  // Fills a projected splat but for its colour, and returns whether the splat can touch the image.
  NC_INLINE auto write(const Camera& camera, T* out) const {
    using namespace projected;
    const T level = footprint_level(opacity);
    const T radius_x = sqrt(level * variance[0]), radius_y = sqrt(level * variance[1]);
    out[kX] = center[0];
    out[kY] = center[1];
    for (int i = 0; i < 3; ++i) out[kConicXX + i] = conic[i];
    out[kOpacity] = opacity;
    out[kDepth] = depth;
    out[kRadiusX] = radius_x;
    out[kRadiusY] = radius_y;
    return (depth > camera.near) & (opacity >= kMinAlpha) & (inverse_determinant > 0.0f) &
           (center[0] + radius_x > 0.0f) & (center[0] - radius_x < camera.width) &
           (center[1] + radius_y > 0.0f) & (center[1] - radius_y < camera.height);
  }

  // Sets the gradient of the mean, scale, rotation and opacity from that of the projected splat.
  NC_INLINE void backward(const Camera& camera, const T* d_projected, T* d_row) const {
    using namespace projected;
    const float dilation = camera.dilation;
    d_row[splat::kOpacityLogit] = Activated
                                      ? d_projected[kOpacity] * sqrt(area_share)
                                      : d_projected[kOpacity] * opacity * (1.0f - own_opacity);

    // d_axes = -2 Q G (Q axes). Q axes is written with cross products, again so that needles don't
    // cancel.
    T g_xx = d_projected[kConicXX], g_xy = 0.5f * d_projected[kConicXY],
      g_yy = d_projected[kConicYY];
    if (camera.antialiased != 0.0f) {  // area_share = det(I - dilation Q)
      const T d_share = -0.5f * dilation * d_projected[kOpacity] * opacity / area_share;
      g_xx += d_share * (1.0f - dilation * conic[2]);
      g_xy += d_share * dilation * conic[1];
      g_yy += d_share * (1.0f - dilation * conic[0]);
    }
    T d_axes[2][3];
    for (int j = 0; j < 3; ++j) {
      const int k = (j + 1) % 3, l = (j + 2) % 3;
      const T u = (dilation * axes[0][j] + axes[1][k] * cross(j, k) + axes[1][l] * cross(j, l)) *
                  inverse_determinant;
      const T v = (dilation * axes[1][j] - axes[0][k] * cross(j, k) - axes[0][l] * cross(j, l)) *
                  inverse_determinant;
      const T gu = g_xx * u + g_xy * v, gv = g_xy * u + g_yy * v;
      d_axes[0][j] = -2.0f * (conic[0] * gu + conic[1] * gv);
      d_axes[1][j] = -2.0f * (conic[1] * gu + conic[2] * gv);
      const T d_log_scale = -2.0f * (u * gu + v * gv);  // equals the dot product of d_axes and axes
      d_row[splat::kLogScale + j] =
          Activated ? select(abs(scale[j]) > kLeastScale, d_log_scale / scale[j], T(0.0f))
                    : d_log_scale;
    }

    T d_matrix[3][3], d_unscaled[2][3];
    for (int j = 0; j < 3; ++j) {
      for (int i = 0; i < 2; ++i) d_unscaled[i][j] = d_axes[i][j] * scale[j];
      for (int k = 0; k < 3; ++k)
        d_matrix[k][j] = jacobian[0][k] * d_unscaled[0][j] + jacobian[1][k] * d_unscaled[1][j];
    }
    rotation.backward(d_matrix, d_row + splat::kRotation);

    const float* view = camera.rotation;
    const float focal[2] = {camera.fx, camera.fy};
    T d_point[3];
    d_point[2] = T(0.0f);
    for (int i = 0; i < 2; ++i) {
      T d_jacobian[3];
      for (int k = 0; k < 3; ++k) d_jacobian[k] = dot3(rotation.matrix[k], d_unscaled[i]);
      const T d_clamped = -inverse_depth * (d_jacobian[0] * view[6] + d_jacobian[1] * view[7] +
                                            d_jacobian[2] * view[8]);
      const T d_tangent =
          focal[i] * (d_projected[kX + i] + select(clamped[i] == tangent[i], d_clamped, T(0.0f)));
      d_point[i] = d_tangent * inverse_depth;
      d_point[2] -= (d_tangent * tangent[i] + dot3(d_jacobian, jacobian[i])) * inverse_depth;
    }
    for (int j = 0; j < 3; ++j)
      d_row[splat::kMean + j] =
          view[j] * d_point[0] + view[3 + j] * d_point[1] + view[6 + j] * d_point[2];
  }

 private:
  T inverse_determinant, own_opacity;
  T area_share = T(1.0f);  // the square of the splat's area over its dilated area

  NC_INLINE T cross(int j, int k) const {
    return axes[0][j] * axes[1][k] - axes[1][j] * axes[0][k];
  }
};

}  // namespace nc
