// Vec: as many floats as the instruction set being compiled for holds in a register.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <utility>

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#else
#error "nerfcore's CPU kernels need x86-64 or 64-bit Arm"
#endif

#define NC_INLINE inline __attribute__((always_inline))

namespace nc {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#define NC_X86(operation) _mm512_##operation##_ps
#elif defined(__AVX2__)
constexpr int kLanes = 8;
#define NC_X86(operation) _mm256_##operation##_ps
#elif defined(__SSE2__)
constexpr int kLanes = 4;
#define NC_X86(operation) _mm_##operation##_ps
#else
constexpr int kLanes = 4;
#endif

typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int32_t Ints __attribute__((vector_size(4 * kLanes)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));

struct Vec {
  Floats v;

  Vec() = default;
  NC_INLINE Vec(Floats lanes) : v(lanes) {}
  NC_INLINE Vec(float all) : v(all - Floats{}) {}

  NC_INLINE static Vec load(const float* from) {
    Floats lanes;
    std::memcpy(&lanes, from, sizeof lanes);
    return lanes;
  }
  NC_INLINE void store(float* to) const { std::memcpy(to, &v, sizeof v); }
  NC_INLINE Vec& operator+=(Vec other) { return *this = v + other.v; }
  NC_INLINE Vec& operator-=(Vec other) { return *this = v - other.v; }
};

NC_INLINE Vec operator+(Vec a, Vec b) { return a.v + b.v; }
NC_INLINE Vec operator-(Vec a, Vec b) { return a.v - b.v; }
NC_INLINE Vec operator*(Vec a, Vec b) { return a.v * b.v; }
NC_INLINE Vec operator/(Vec a, Vec b) { return a.v / b.v; }
NC_INLINE Vec operator-(Vec a) { return -a.v; }
NC_INLINE Vec abs(Vec a) { return Floats(Bits(a.v) & 0x7fffffffu); }
NC_INLINE Vec to_float(Ints a) { return __builtin_convertvector(a, Floats); }
NC_INLINE Ints truncate(Vec a) { return __builtin_convertvector(a.v, Ints); }

NC_INLINE Vec to_float(Bits a) { return to_float(Ints(a)); }  // below 2^31
NC_INLINE Bits to_unsigned(Vec a) { return Bits(truncate(a)); }

// The first `count` floats, or all that fit. Other lanes load as zero.
NC_INLINE Vec load_some(const float* from, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return Vec::load(from);
  float lanes[kLanes] = {};
  std::memcpy(lanes, from, count * sizeof(float));
  return Vec::load(lanes);
}

NC_INLINE void store_some(Vec value, float* to, int64_t count) {
  if (__builtin_expect(count >= kLanes, 1)) return value.store(to);
  float lanes[kLanes];
  value.store(lanes);
  std::memcpy(to, lanes, count * sizeof(float));
}

NC_INLINE Ints lane_numbers() {
  Ints numbers{};
  for (int i = 0; i < kLanes; ++i) numbers[i] = i;
  return numbers;
}

NC_INLINE float sum_lanes(Vec a) {
  float sum = 0;
  for (int i = 0; i < kLanes; ++i) sum += a.v[i];
  return sum;
}

#if defined(__AVX512F__)
struct Mask {
  __mmask16 m;
};
NC_INLINE Mask operator<(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ)}; }
NC_INLINE Mask operator<=(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_LE_OQ)}; }
NC_INLINE Mask operator==(Vec a, Vec b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_EQ_OQ)}; }
NC_INLINE Mask operator&(Mask a, Mask b) { return {__mmask16(a.m & b.m)}; }
NC_INLINE Mask operator|(Mask a, Mask b) { return {__mmask16(a.m | b.m)}; }
NC_INLINE Vec select(Mask m, Vec a, Vec b) { return Floats(_mm512_mask_blend_ps(m.m, b.v, a.v)); }
NC_INLINE unsigned lane_bits(Mask m) { return m.m; }
#else
struct Mask {
  Ints m;
};
NC_INLINE Mask operator<(Vec a, Vec b) { return {a.v < b.v}; }
NC_INLINE Mask operator<=(Vec a, Vec b) { return {a.v <= b.v}; }
NC_INLINE Mask operator==(Vec a, Vec b) { return {a.v == b.v}; }
NC_INLINE Mask operator&(Mask a, Mask b) { return {a.m & b.m}; }
NC_INLINE Mask operator|(Mask a, Mask b) { return {a.m | b.m}; }
NC_INLINE Vec select(Mask m, Vec a, Vec b) { return m.m ? a.v : b.v; }
#if defined(NC_X86)
NC_INLINE unsigned lane_bits(Mask m) { return NC_X86(movemask)(Floats(m.m)); }
#else
NC_INLINE unsigned lane_bits(Mask m) { return vaddvq_u32(uint32x4_t(m.m & Ints{1, 2, 4, 8})); }
#endif
#endif
NC_INLINE bool any(Mask m) { return lane_bits(m) != 0; }
NC_INLINE bool all(Mask m) { return lane_bits(m) == (1u << kLanes) - 1; }
NC_INLINE Mask operator>(Vec a, Vec b) { return b < a; }
NC_INLINE Mask operator>=(Vec a, Vec b) { return b <= a; }

// min and max give their second argument when the first is NaN.
#if defined(NC_X86)
NC_INLINE Vec min(Vec a, Vec b) { return Floats(NC_X86(min)(a.v, b.v)); }
NC_INLINE Vec max(Vec a, Vec b) { return Floats(NC_X86(max)(a.v, b.v)); }
NC_INLINE Vec sqrt(Vec a) { return Floats(NC_X86(sqrt)(a.v)); }
#else
NC_INLINE Vec min(Vec a, Vec b) { return Floats(vminnmq_f32(a.v, b.v)); }
NC_INLINE Vec max(Vec a, Vec b) { return Floats(vmaxnmq_f32(a.v, b.v)); }
NC_INLINE Vec sqrt(Vec a) { return Floats(vsqrtq_f32(a.v)); }
#endif

// 2^f on [0, 1], to about 2e-7.
NC_INLINE Vec exp2_of_fraction(Vec f) {
  const Vec tail = 0.055799915f + f * (0.00901702776f + f * 0.00186713127f);
  return 1.0f + f * (0.693151312f + f * (0.24016445f + f * tail));
}

constexpr float kRounder =
    1.5f * (1 << 23);  // adding it leaves the nearest integer in the low bits

// For |x| < 126.
NC_INLINE Vec exp2(Vec x) {
#if defined(__AVX512F__)
  const Vec fraction = Floats(_mm512_reduce_ps(x.v, _MM_FROUND_TO_NEG_INF));
  return Floats(_mm512_scalef_ps(exp2_of_fraction(fraction).v, x.v));
#else
  const Vec shifted = x - 0.5f + kRounder;
  return Floats(Bits(exp2_of_fraction(x - (shifted - kRounder)).v) + (Bits(shifted.v) << 23));
#endif
}

// The same to 3e-6, in fewer operations.
NC_INLINE Vec quick_exp2(Vec x) {
#if defined(__AVX512F__)
  return exp2(x);
#else
  const Vec shifted = x + kRounder, f = x - (shifted - kRounder);
  const Vec tail = 0.240247449f + f * (0.0559178639f + f * 0.00957010188f);
  const Vec power = 0.999999261f + f * (0.693121814f + f * tail);
  return Floats(Bits(power.v) + (Bits(shifted.v) << 23));
#endif
}

// For positive, normal x.
NC_INLINE Vec log(Vec x) {
  constexpr int32_t kRootHalf = 0x3f3504f3;  // splits off a mantissa in [0.707, 1.414)
  const Ints exponent = (Ints(x.v) - kRootHalf) >> 23;
  const Vec mantissa = Floats(Bits(x.v) - (Bits(exponent) << 23));
  const Vec s = (mantissa - 1.0f) / (mantissa + 1.0f), ss = s * s;
  const Vec series = 2.0f + ss * (2.0f / 3 + ss * (2.0f / 5 + ss * (2.0f / 7 + ss * (2.0f / 9))));
  return s * series + to_float(exponent) * 0.69314718056f;
}

// The shared maths also runs on single floats.
NC_INLINE float select(bool condition, float a, float b) { return condition ? a : b; }
NC_INLINE float min(float a, float b) { return a < b ? a : b; }
NC_INLINE float max(float a, float b) { return a > b ? a : b; }
NC_INLINE float abs(float a) { return std::fabs(a); }
NC_INLINE float sqrt(float a) { return std::sqrt(a); }
NC_INLINE float log(float a) { return std::log(a); }

}  // namespace nc
