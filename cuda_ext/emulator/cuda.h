// The part of CUDA that the kernels use, on a CPU. A .cu file compiles as C++ after this header.
#pragma once

#include <math.h>
#include <string.h>

#include <utility>

#ifndef __CUDA_ARCH__
#define __CUDA_ARCH__ 900
#endif
#define __device__
#define __global__
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...)
#define NC_SHARED(type, name)                   \
  static type name;                             \
  static unsigned long long name##_block = 0;   \
  if (name##_block != emulator::blocks_started) \
  memset(static_cast<void*>(&name), 0xff, sizeof name), name##_block = emulator::blocks_started

struct alignas(8) float2 {
  float x, y;
};

struct alignas(16) float4 {
  float x, y, z, w;
};

struct dim3 {
  unsigned x, y, z;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

extern unsigned long long blocks_started, atomics;

// Each waits for the others, who must come from the same line. They return everyone's `value`: for
// a block or-ed together, and for a warp by lane.
bool meet_block(bool value, int line);
const unsigned* meet_warp(unsigned mask, unsigned value, int line);
[[noreturn]] void fail(const char* cause, int line);

inline int lane() { return threadIdx.x % 32; }

// A source past the warp's end gives the lane its own value, as on a GPU.
template <class T>
T shuffle(unsigned mask, T value, int source, int line) {
  static_assert(sizeof(T) == 4, "only 32-bit values are shuffled");
  unsigned bits;
  memcpy(&bits, &value, 4);
  const unsigned* all = meet_warp(mask, bits, line);
  if (source < 0 || source > 31) return value;
  if (!(mask >> source & 1)) fail("a shuffle reads a lane outside its mask", line);
  memcpy(&value, all + source, 4);
  return value;
}

inline unsigned lanes_with(unsigned wanted, unsigned mask, unsigned value, int line) {
  const unsigned* all = meet_warp(mask, value, line);
  unsigned lanes = 0;
  for (int i = 0; i < 32; ++i) lanes |= unsigned(all[i] == wanted) << i;
  return lanes & mask;
}

// A GPU faults on a vector whose address is not a multiple of its size.
template <class Vector>
float* aligned(Vector* address, int line) {
  volatile size_t bits = reinterpret_cast<size_t>(address);  // or the compiler assumes that it is
  if (bits % sizeof(Vector)) fail("a vector atomic is misaligned", line);
  return reinterpret_cast<float*>(address);
}

// A kernel that takes its arguments as the driver does.
struct Kernel {
  void (*call)(void** arguments);
  const unsigned* sizes;  // of the parameters, ending in zero
};

template <auto Function, class... Parameters, size_t... I>
void unpack(void** arguments, std::index_sequence<I...>) {
  Function(*static_cast<Parameters*>(arguments[I])...);
}

template <auto Function, class... Parameters>
Kernel describe(void (*)(Parameters...)) {
  static const unsigned sizes[] = {sizeof(Parameters)..., 0};
  return {[](void** arguments) {
            unpack<Function, Parameters...>(arguments, std::index_sequence_for<Parameters...>());
          },
          sizes};
}

}  // namespace emulator

#define NC_EXPORT extern "C" __attribute__((visibility("default")))
#define NC_EMULATE(name) \
  NC_EXPORT const emulator::Kernel emulated_##name = emulator::describe<nc::name>(nc::name);

#define NC_HERE int line = __builtin_LINE()

inline void __syncthreads(NC_HERE) { emulator::meet_block(false, line); }
inline int __syncthreads_or(int value, NC_HERE) { return emulator::meet_block(value, line); }
inline void __syncwarp(unsigned mask = ~0u, NC_HERE) { emulator::meet_warp(mask, 0, line); }

template <class T>
T __shfl_sync(unsigned mask, T value, int source, NC_HERE) {
  return emulator::shuffle(mask, value, source & 31, line);
}

template <class T>
T __shfl_up_sync(unsigned mask, T value, int distance, NC_HERE) {
  return emulator::shuffle(mask, value, emulator::lane() - distance, line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int flipped, NC_HERE) {
  return emulator::shuffle(mask, value, emulator::lane() ^ flipped, line);
}

inline unsigned __ballot_sync(unsigned mask, int vote, NC_HERE) {
  return emulator::lanes_with(1, mask, vote != 0, line);
}

inline int __any_sync(unsigned mask, int vote, NC_HERE) {
  return __ballot_sync(mask, vote, line) != 0;
}

inline int __all_sync(unsigned mask, int vote, NC_HERE) {
  return __ballot_sync(mask, vote, line) == mask;
}

inline unsigned __match_any_sync(unsigned mask, unsigned value, NC_HERE) {
  return emulator::lanes_with(value, mask, value, line);
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(int(bits)); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }

inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline int __float_as_int(float value) { return __builtin_bit_cast(int, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }

inline void __threadfence() {}  // one thread runs at a time

// `emulator::atomics` counts the floats that are added, singly or in vectors, and no integers.
inline float atomicAdd(float* address, float value) {
  ++emulator::atomics;
  return std::exchange(*address, *address + value);
}

inline float2 atomicAdd(float2* address, float2 value, NC_HERE) {
  float* to = emulator::aligned(address, line);
  return {atomicAdd(to, value.x), atomicAdd(to + 1, value.y)};
}

inline float4 atomicAdd(float4* address, float4 value, NC_HERE) {
  float* to = emulator::aligned(address, line);
  return {atomicAdd(to, value.x), atomicAdd(to + 1, value.y), atomicAdd(to + 2, value.z),
          atomicAdd(to + 3, value.w)};
}

inline unsigned atomicAdd(unsigned* address, unsigned value) {
  return std::exchange(*address, *address + value);
}

inline int atomicAdd(int* address, int value) {
  return std::exchange(*address, int(unsigned(*address) + unsigned(value)));  // wraps, as on a GPU
}

inline unsigned long long atomicAdd(unsigned long long* address, unsigned long long value) {
  return std::exchange(*address, *address + value);
}

inline int atomicMax(int* address, int value) {
  return std::exchange(*address, *address > value ? *address : value);
}
