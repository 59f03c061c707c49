// The passes that change tables in place. `stride` is a row's length in float4s.
#include "device.cuh"

namespace nc {

constexpr int kMostRates = 64;

struct Rates {
  float of_column[kMostRates];
};

// A thread takes one float4 of the first `active` of each row.
NC_KERNEL(256)
adam(float4* values, float4* gradient, float4* first, float4* second, const i64* rows, i64 count,
     int stride, int active, Rates rates, AdamStep step, int sparse) {
  // Lanes that read different places of a parameter would take turns.
  NC_SHARED(Rates, shared_rates);
  if (threadIdx.x < kMostRates) shared_rates.of_column[threadIdx.x] = rates.of_column[threadIdx.x];
  __syncthreads();
  const i64 number = thread_number(), row = number / active;
  if (row >= count) return;
  const int quad = int(number - row * active);
  const i64 at = (rows ? rows[row] : row) * stride + quad;
  float slope[4], value[4], m[4], v[4];
  load_row<4>(gradient + at, slope);
  const bool idle = slope[0] == 0.0f && slope[1] == 0.0f && slope[2] == 0.0f && slope[3] == 0.0f;
  if (sparse && idle) return;
  load_row<4>(values + at, value), load_row<4>(first + at, m), load_row<4>(second + at, v);
#pragma unroll
  for (int i = 0; i < 4; ++i)
    if (!sparse || slope[i] != 0.0f)
      adam_update(step, shared_rates.of_column[4 * quad + i], slope[i], value[i], m[i], v[i]);
  store_row<4>(value, values + at), store_row<4>(m, first + at), store_row<4>(v, second + at);
  if (!idle) gradient[at] = {0.0f, 0.0f, 0.0f, 0.0f};
}

NC_KERNEL(256)
shrink_backward(const float4* splats, i64 count, int stride, float opacity_weight,
                float scale_weight, float4* d_splats) {
  const i64 i = thread_number();
  if (i >= count) return;
  float row[splat::kGeometry], d_row[splat::kGeometry] = {};
  load_row<splat::kGeometry>(splats + i * stride, row);
  add_shrink_gradient(row, opacity_weight, scale_weight, d_row);
  add_to_row<splat::kGeometry>(d_row, d_splats + i * stride);
}

NC_KERNEL(256) perturb(float4* splats, i64 count, int stride, float strength, unsigned key) {
  const i64 i = thread_number();
  if (i >= count) return;
  const auto draw = [&](unsigned k) { return to_float(random_bits(key, unsigned(i) * 6u + k)); };
  float row[splat::kGeometry], noise[3];
  for (unsigned k = 0; k < 3; ++k) noise[k] = standard_normal(draw(2 * k), draw(2 * k + 1));
  load_row<splat::kGeometry>(splats + i * stride, row);
  perturb_mean(row, noise, strength);
  store_row<4>(row, splats + i * stride);
}

}  // namespace nc
