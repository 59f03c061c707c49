// Random numbers as a function of (key, counter), the same on every back end. U is a 32-bit
// unsigned integer, or a vector of them.
#pragma once

namespace nc {

// The finaliser of MurmurHash3: a bijection in which every bit depends on every other.
template <class U>
NC_INLINE U scramble(U x) {
  x = (x ^ (x >> 16)) * 0x85ebca6bu;
  x = (x ^ (x >> 13)) * 0xc2b2ae35u;
  return x ^ (x >> 16);
}

// 23 random bits.
template <class U>
NC_INLINE U random_bits(unsigned key, U counter) {
  return scramble(scramble(counter) ^ key) >> 9;
}

// Box-Muller, from two draws of random_bits. The angle spans half a turn, where a short series
// gives the sine.
template <class T>
NC_INLINE T standard_normal(T first_bits, T second_bits) {
  constexpr float unit = 1.0f / (1 << 23);
  const T angle = ((second_bits + 0.5f) * unit - 0.5f) * 3.14159265359f;
  T sine(1.0f);
  for (int n = 11; n > 1; n -= 2) sine = 1.0f - angle * angle * sine * (1.0f / (n * (n - 1)));
  return sqrt(-2.0f * log((first_bits + 0.5f) * unit)) * angle * sine;
}

}  // namespace nc
