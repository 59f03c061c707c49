// The passes that change parameters in place. `stride` is a row's length in float4s.
#include "adam.cuh"

namespace nc {

// A thread takes one float4 of the first `active` of each row.
NC_KERNEL(256)
adam(float4* values, float4* gradient, float4* first, float4* second, const i64* indices, i64 count,
     int stride, int active, Rates rates, AdamStep step, int sparse) {
  // Lanes that read different places of a parameter would take turns.
  NC_SHARED(Rates, shared_rates);
  if (threadIdx.x < kMaxRates) shared_rates.of_column[threadIdx.x] = rates.of_column[threadIdx.x];
  __syncthreads();
  const i64 number = thread_number(), row = number / active;
  if (row >= count) return;
  const int quad = int(number - row * active);
  const i64 at = (indices ? indices[row] : row) * stride + quad;
  float grad[4];
  load_row<4>(gradient + at, grad);
  const bool idle = grad[0] == 0.0f && grad[1] == 0.0f && grad[2] == 0.0f && grad[3] == 0.0f;
  if (sparse && idle) return;
  float value[4];
  load_row<4>(values + at, value);
  adam_quad<4>(step, sparse, shared_rates.of_column + 4 * quad, grad, value, first + at,
               second + at);
  store_row<4>(value, values + at);
  if (!idle) gradient[at] = {0.0f, 0.0f, 0.0f, 0.0f};
}

template <int Columns>
NC_INLINE void adam_shared_row(float4* values, float4* gradient, float4* first, float4* second,
                               const Rates& rates, const AdamStep& step, bool sparse) {
  float grad[Columns];
  load_row<Columns>(gradient, grad);
  adam_row<Columns>(step, sparse, rates, grad, values, first, second);
#pragma unroll
  for (int i = 0; i < Columns / 4; ++i) gradient[i] = {0.0f, 0.0f, 0.0f, 0.0f};
}

// With shared moments, a thread takes a row.
NC_KERNEL(128)
adam_shared(float4* values, float4* gradient, float4* first, float4* second, const i64* indices,
            i64 count, int stride, int active, Rates rates, AdamStep step, int sparse) {
  const i64 i = thread_number();
  if (i >= count) return;
  const i64 row = indices ? indices[i] : i;
  values += row * stride, gradient += row * stride;
  first += row * (kSharedMomentColumns / 4), second += row * (kSharedMomentColumns / 4);
  if (active == 4) adam_shared_row<16>(values, gradient, first, second, rates, step, sparse);
  if (active == 8) adam_shared_row<32>(values, gradient, first, second, rates, step, sparse);
  if (active == 12) adam_shared_row<48>(values, gradient, first, second, rates, step, sparse);
  if (active == 16) adam_shared_row<64>(values, gradient, first, second, rates, step, sparse);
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
