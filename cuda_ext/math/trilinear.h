// The eight corners around a point, in a hash grid or a voxel grid. Corner c is one further along
// axis i if bit i of c is set. U is a 32-bit unsigned integer, or a vector of them.
#pragma once

namespace nc {

template <class T, class U>
struct Trilinear {
  U low[3];
  T share[3][2];  // of the lower and the upper corner

  // `place` is in cells, between 0 and `cells`.
  NC_INLINE Trilinear(const T* place, float cells) {
    for (int i = 0; i < 3; ++i) {
      const T clamped = min(max(place[i], T(0.0f)), T(cells));
      low[i] = to_unsigned(min(clamped, T(cells - 0.5f)));
      share[i][1] = clamped - to_float(low[i]);
      share[i][0] = 1.0f - share[i][1];
    }
  }

  NC_INLINE T weight(int c) const {
    return share[0][c & 1] * (share[1][c >> 1 & 1] * share[2][c >> 2]);
  }

  // The gradient with respect to `place` of the sum of weight(c) * value[c].
  NC_INLINE void backward(const T* value, T* d_place) const {
    for (int i = 0; i < 3; ++i) {
      const int j = (i + 1) % 3, k = (i + 2) % 3;
      d_place[i] = T(0.0f);
      for (int a = 0; a < 2; ++a)
        for (int b = 0; b < 2; ++b) {
          const int c = a << j | b << k;
          d_place[i] += share[j][a] * share[k][b] * (value[c | 1 << i] - value[c]);
        }
    }
  }

  // x runs fastest, in a cube of `side` corners.
  NC_INLINE U dense_index(int c, unsigned side) const {
    const unsigned offset = (c & 1) + side * ((c >> 1 & 1) + side * (c >> 2));
    return low[0] + side * (low[1] + side * low[2]) + offset;
  }

  NC_INLINE U hash(int c) const {
    return (low[0] + unsigned(c & 1)) ^ (low[1] + unsigned(c >> 1 & 1)) * 2654435761u ^
           (low[2] + unsigned(c >> 2)) * 805459861u;
  }
};

}  // namespace nc
