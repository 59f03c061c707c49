// A merge sort of 64-bit keys by one block. A thread sorts a few keys in its registers. In each
// round after that, it finds by bisection where its part of two merged runs begins (Merge Path,
// Odeh et al., 2012), and merges that part.
#pragma once

#include "device.cuh"

namespace nc {

constexpr int kSortThreads = 256;
constexpr int kMostKeysEach = 15;  // odd, as are the others, to spread the threads over the banks
constexpr int kChunkKeys = kSortThreads * kMostKeysEach;
constexpr u64 kNoKey = ~0ull;  // sorts last

struct Chunk {
  u64 keys[kChunkKeys];
};

// `keys` are parts of `Each`, in sorted runs of `run` parts, a power of two. Calls put(k, key) for
// that `part` of what merging the runs in pairs would leave.
template <int Each, class Put>
NC_INLINE void merge_part(const u64* keys, int count, int run, int part, const Put& put) {
  const int begin = (part & ~(2 * run - 1)) * Each, before = part * Each - begin;
  const int middle = begin + min(run * Each, count - begin);
  const int end = middle + min(run * Each, count - middle);
  int low = max(before - (end - middle), 0), high = min(before, middle - begin);
  while (low < high) {
    const int taken = low + (high - low) / 2;
    if (keys[begin + taken] <= keys[middle + (before - taken - 1)])
      low = taken + 1;
    else
      high = taken;
  }
  int i = begin + low, j = middle + (before - low);
  u64 left = i < middle ? keys[i] : kNoKey, right = j < end ? keys[j] : kNoKey;
#pragma unroll
  for (int k = 0; k < Each; ++k) {
    const bool is_left = left <= right;
    put(k, is_left ? left : right);
    i += is_left, j += !is_left;
    const u64 next = (is_left ? i < middle : j < end) ? keys[is_left ? i : j] : kNoKey;
    left = is_left ? next : left, right = is_left ? right : next;
  }
}

template <int Each>
NC_INLINE void sort_registers(u64 (&keys)[Each]) {
#pragma unroll
  for (int round = 0; round < Each; ++round) {
#pragma unroll
    for (int i = round % 2; i + 1 < Each; i += 2) {
      const u64 a = keys[i], b = keys[i + 1];
      keys[i] = a < b ? a : b, keys[i + 1] = a < b ? b : a;
    }
  }
}

// Sorts up to `Each` keys a thread into shared memory.
template <int Each>
NC_INLINE void sort_chunk(const u64* keys, int count, Chunk& chunk) {
  const int parts = (count + Each - 1) / Each, part = threadIdx.x;
  u64 own[Each] = {};
  if (part < parts) {
#pragma unroll
    for (int k = 0; k < Each; ++k)
      own[k] = k * parts + part < count ? keys[k * parts + part] : kNoKey;
    sort_registers(own);
  }
  for (int run = 1;; run *= 2) {
    if (part < parts) {
#pragma unroll
      for (int k = 0; k < Each; ++k) chunk.keys[part * Each + k] = own[k];
    }
    __syncthreads();
    if (run >= parts) return;
    if (part < parts)
      merge_part<Each>(chunk.keys, parts * Each, run, part, [&](int k, u64 key) { own[k] = key; });
    __syncthreads();
  }
}

// More keys than a chunk holds are merged in global memory, to and fro between the two arrays.
NC_INLINE const u64* sort_long(u64* keys, u64* spare, int count, Chunk& chunk) {
  for (int first = 0; first < count; first += kChunkKeys) {
    const int size = min(kChunkKeys, count - first);
    sort_chunk<kMostKeysEach>(keys + first, size, chunk);
    for (int i = threadIdx.x; i < size; i += kSortThreads) keys[first + i] = chunk.keys[i];
    __syncthreads();
  }
  const int parts = (count + kMostKeysEach - 1) / kMostKeysEach;
  for (int run = kSortThreads; run < parts; run *= 2) {
    for (int part = threadIdx.x; part < parts; part += kSortThreads) {
      const int first = part * kMostKeysEach;
      merge_part<kMostKeysEach>(keys, count, run, part, [&](int k, u64 key) {
        if (first + k < count) spare[first + k] = key;
      });
    }
    __syncthreads();
    u64* const merged = spare;
    spare = keys, keys = merged;
  }
  return keys;
}

// The whole block calls this. Returns where the sorted keys are; both arrays may be overwritten.
NC_INLINE const u64* block_sort(u64* keys, u64* spare, int count) {
  NC_SHARED(Chunk, chunk);
  if (count > kChunkKeys) return sort_long(keys, spare, count, chunk);
  if (count <= 3 * kSortThreads)
    sort_chunk<3>(keys, count, chunk);
  else if (count <= 7 * kSortThreads)
    sort_chunk<7>(keys, count, chunk);
  else
    sort_chunk<kMostKeysEach>(keys, count, chunk);
  return chunk.keys;
}

}  // namespace nc
