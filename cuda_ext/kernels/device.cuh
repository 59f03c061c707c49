// What every kernel starts from: the shared maths on floats, and the warp's tools.
//
// nerfcore/kernels/cuda/signatures.py reads each NC_KERNEL's parameters from its source, and checks
// every launch against them. Blocks are one-dimensional.
#pragma once

#define NC_INLINE __device__ __forceinline__
#define NC_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
// Asks for only two blocks a multiprocessor, where the compiler would otherwise spill to fit more.
#define NC_LARGE_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 2)
// The same with three, for a kernel that mostly waits for memory.
#define NC_MEDIUM_KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads, 3)
#ifndef NC_SHARED  // the emulator's fills it with NaNs
#define NC_SHARED(type, name) __shared__ type name
#endif

namespace nc {

using i64 = long long;
using u64 = unsigned long long;
using u8 = unsigned char;

NC_INLINE float select(bool condition, float yes, float no) { return condition ? yes : no; }
NC_INLINE float min(float a, float b) { return fminf(a, b); }
NC_INLINE float max(float a, float b) { return fmaxf(a, b); }
NC_INLINE int min(int a, int b) { return a < b ? a : b; }
NC_INLINE int max(int a, int b) { return a > b ? a : b; }
NC_INLINE i64 min(i64 a, i64 b) { return a < b ? a : b; }
NC_INLINE i64 max(i64 a, i64 b) { return a > b ? a : b; }
NC_INLINE float abs(float x) { return fabsf(x); }
NC_INLINE float sqrt(float x) { return sqrtf(x); }
NC_INLINE float exp2(float x) { return exp2f(x); }
NC_INLINE float log(float x) { return logf(x); }
NC_INLINE unsigned to_unsigned(float x) { return unsigned(x); }
NC_INLINE float to_float(unsigned x) { return float(x); }

}  // namespace nc

#include "../math/all.h"

namespace nc {

using namespace gpu;
using namespace variant;

constexpr unsigned kAllLanes = 0xffffffffu;

struct Color {
  float channel[3];
};

NC_INLINE i64 thread_number() { return i64(blockIdx.x) * blockDim.x + threadIdx.x; }
NC_INLINE int lane_number() { return threadIdx.x % kWarp; }
NC_INLINE int warp_number() { return threadIdx.x / kWarp; }
NC_INLINE int lowest_lane(unsigned lanes) { return __ffs(lanes) - 1; }

// Columns [From, To) of a row, 16 bytes at a time.
template <int To, int From = 0>
NC_INLINE void load_row(const float4* row, float* to) {
#pragma unroll
  for (int i = From; i < To; i += 4) {
    const float4 four = row[i / 4];
    to[i] = four.x, to[i + 1] = four.y, to[i + 2] = four.z, to[i + 3] = four.w;
  }
}

template <int Columns>
NC_INLINE void store_row(const float* from, float4* row) {
#pragma unroll
  for (int i = 0; i < Columns; i += 4)
    row[i / 4] = {from[i], from[i + 1], from[i + 2], from[i + 3]};
}

template <int Columns>
NC_INLINE void add_to_row(const float* from, float4* row) {
#pragma unroll
  for (int i = 0; i < Columns; i += 4) {
    const float4 old = row[i / 4];
    row[i / 4] = {old.x + from[i], old.y + from[i + 1], old.z + from[i + 2], old.w + from[i + 3]};
  }
}

// Adds 2 or 4 floats to global memory, each of them atomically: in one instruction from sm_90 on.
// The address must be a multiple of their size, 8 or 16 bytes.
template <int N>
NC_INLINE void add_vector(float* address, const float* values) {
  static_assert(N == 2 || N == 4, "the sizes of CUDA's vector atomics");
#if __CUDA_ARCH__ >= 900
  if constexpr (N == 2)
    atomicAdd(reinterpret_cast<float2*>(address), float2{values[0], values[1]});
  else
    atomicAdd(reinterpret_cast<float4*>(address),
              float4{values[0], values[1], values[2], values[3]});
#else
#pragma unroll
  for (int i = 0; i < N; ++i) atomicAdd(address + i, values[i]);
#endif
}

// One point's column of a (Rows, count) array.
template <int Rows>
NC_INLINE void load_column(const float* from, i64 count, i64 point, float (&to)[Rows]) {
#pragma unroll
  for (int i = 0; i < Rows; ++i) to[i] = from[i * count + point];
}

NC_INLINE float warp_sum(float value) {
#pragma unroll
  for (int offset = kWarp / 2; offset > 0; offset /= 2)
    value += __shfl_xor_sync(kAllLanes, value, offset);
  return value;
}

// Folds the values of the lanes before this one into `carry`, and returns that. `carry` moves on
// past the whole warp.
template <class T, class Fold>
NC_INLINE T warp_scan(T value, T& carry, Fold fold) {
#pragma unroll
  for (int offset = 1; offset < kWarp; offset *= 2) {
    const T before = __shfl_up_sync(kAllLanes, value, offset);
    if (lane_number() >= offset) value = fold(before, value);
  }
  const T before = __shfl_up_sync(kAllLanes, value, 1);
  const T result = lane_number() == 0 ? carry : fold(carry, before);
  carry = fold(carry, __shfl_sync(kAllLanes, value, kWarp - 1));
  return result;
}

NC_INLINE float sum_before(float value, float& carry) {
  return warp_scan(value, carry, [](float a, float b) { return a + b; });
}

NC_INLINE float product_before(float value, float& carry) {
  return warp_scan(value, carry, [](float a, float b) { return a * b; });
}

}  // namespace nc
