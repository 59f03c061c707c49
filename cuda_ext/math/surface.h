// A splat as a piece of a surface. nerfcore/kernels/interface.py specifies the operations.
#pragma once

namespace nc {

// The plane through a splat's mean on which the rays near it meet its peak density. Its normal is
// the inverse covariance times the way to the mean. The covariance is dilated as in the image, so
// that a flat splat seen edge-on spans no more depth than it has.
template <class T>
struct Plane {
  NC_INLINE Plane(const T* row, const Camera& camera) : rotation(row + splat::kRotation) {
    for (int i = 0; i < 3; ++i) offset[i] = row[splat::kMean + i] - camera.center[i];
    const T blur = blur_factor(camera) * dot3(offset, offset);
    const auto& r = rotation.matrix;
    T product = T(0.0f);
    for (int j = 0; j < 3; ++j) {
      variance[j] = exponential(2.0f * row[splat::kLogScale + j]);
      along[j] = r[0][j] * offset[0] + r[1][j] * offset[1] + r[2][j] * offset[2];
      precision[j] = 1.0f / (variance[j] + blur);
      pulled[j] = along[j] * precision[j];
      product = product + along[j] * pulled[j];
    }
    inverse_product = 1.0f / max(product, T(kLeastPlaneProduct));
    for (int i = 0; i < 3; ++i) normal[i] = dot3(r[i], pulled) * inverse_product;
  }

  NC_INLINE void write(const Camera& camera, T* plane) const {
    T local[3];
    for (int i = 0; i < 3; ++i) {
      const float* view = camera.rotation + 3 * i;
      local[i] = view[0] * normal[0] + view[1] * normal[1] + view[2] * normal[2];
    }
    plane[0] = local[0] * (1.0f / camera.fx);
    plane[1] = local[1] * (1.0f / camera.fy);
    plane[2] = local[2] - camera.cx * plane[0] - camera.cy * plane[1];
  }

  // Sets the gradient of the mean, scale and rotation.
  NC_INLINE void backward(const Camera& camera, const T* d_plane, T* d_row) const {
    const T d_local[3] = {(d_plane[0] - camera.cx * d_plane[2]) * (1.0f / camera.fx),
                          (d_plane[1] - camera.cy * d_plane[2]) * (1.0f / camera.fy), d_plane[2]};
    const float* view = camera.rotation;
    T d_sum[3];  // of the normal before it is divided by the product
    for (int i = 0; i < 3; ++i)
      d_sum[i] = inverse_product *
                 (view[i] * d_local[0] + view[3 + i] * d_local[1] + view[6 + i] * d_local[2]);
    const T d_product = -dot3(d_sum, normal);
    const auto& r = rotation.matrix;
    T d_along[3], d_matrix[3][3], d_blur = T(0.0f);
    for (int j = 0; j < 3; ++j) {
      const T d_pulled =
          r[0][j] * d_sum[0] + r[1][j] * d_sum[1] + r[2][j] * d_sum[2] + d_product * along[j];
      const T d_variance = -d_pulled * pulled[j] * precision[j];
      d_along[j] = d_pulled * precision[j] + d_product * pulled[j];
      d_row[splat::kLogScale + j] = 2.0f * d_variance * variance[j];
      d_blur = d_blur + d_variance;
      for (int i = 0; i < 3; ++i) d_matrix[i][j] = d_sum[i] * pulled[j] + offset[i] * d_along[j];
    }
    for (int i = 0; i < 3; ++i)
      d_row[splat::kMean + i] =
          dot3(r[i], d_along) + 2.0f * blur_factor(camera) * d_blur * offset[i];
    rotation.backward(d_matrix, d_row + splat::kRotation);
  }

 private:
  Rotation<T> rotation;
  T offset[3];                                       // from the camera to the mean
  T variance[3], precision[3], along[3], pulled[3];  // on the splat's axes
  T inverse_product;
  T normal[3];  // its dot product with `offset` is 1

  NC_INLINE static float blur_factor(const Camera& camera) {
    return camera.dilation / (camera.fx * camera.fy);
  }
};

template <class T>
NC_INLINE T plane_at(const T* plane, T pixel_x, T pixel_y) {
  return plane[0] * pixel_x + plane[1] * pixel_y + plane[2];
}

struct AgreementRule {
  float inverse_tolerance, far_credit, most_far;
};

// How well a splat's plane agrees with the depth that a pixel should have.
template <class T>
struct Agreement {
  T error;      // of the inverse depth, in tolerances
  T near, far;  // from 1 at no error down to 0; and 1 for a splat that lies far behind

  NC_INLINE Agreement(const T* plane, T pixel_x, T pixel_y, T depth, const AgreementRule& rule) {
    const T ratio = plane_at(plane, pixel_x, pixel_y) * depth;
    error = (ratio - 1.0f) * rule.inverse_tolerance;
    near = 1.0f / sqrt(1.0f + error * error);
    far = select(ratio < kFarBehind, T(1.0f), T(0.0f));
  }

  // Adds the gradient of weight * (near + credit * far), with the plane's in place of the colour's.
  // `behind` is the pixel's sum of that from this splat on, and is moved on.
  NC_INLINE void add_gradient(const BlendSplat<T>& splat, T pixel_x, T pixel_y, T depth,
                              const AgreementRule& rule, T credit, T alpha, T weight, T& behind,
                              BlendSums<T>& sums) const {
    sums.add_geometry(splat, pixel_x, pixel_y, alpha, weight, weight * (near + credit * far),
                      behind);
    const T d_inverse_depth = -weight * near * near * near * error * depth * rule.inverse_tolerance;
    T* d_plane = sums.sum + projected::kColor;
    d_plane[0] += d_inverse_depth * pixel_x;
    d_plane[1] += d_inverse_depth * pixel_y;
    d_plane[2] += d_inverse_depth;
  }
};

// A pixel's weighted sums of the two.
template <class T>
struct PixelAgreement {
  T near, far;

  NC_INLINE void add(const Agreement<T>& own, T weight) {
    near += weight * own.near;
    far += weight * own.far;
  }
  NC_INLINE T total(const AgreementRule& rule) const {
    return near + rule.far_credit * min(far, T(rule.most_far));
  }
  // The total's derivative by `far`.
  NC_INLINE T credit(const AgreementRule& rule) const {
    return select(far < rule.most_far, T(rule.far_credit), T(0.0f));
  }
};

}  // namespace nc
