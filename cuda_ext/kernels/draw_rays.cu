// Drawing a block of training rays from a pool of pixels, a ray a thread. It draws a number among
// the valid pixels and finds that pixel through running counts, so no mask makes it try again.
//
// nerfcore/kernels/draws.py describes the arrays.
#include "draws.cuh"

namespace nc {

struct PoolShape {
  int slots, rows, width, channels;
  int stride;      // a slot holds one of so many rows of its band
  int run, runs;   // the pixels that are counted together, and how many such runs a slot has
  int depth_side;  // of the coarse depth maps
};

struct RayKeys {
  unsigned high, low, noise[4];
};

struct RayCamera {
  float origin[3], direction[3], time, per_column[3], per_row[3], width, height;
};

struct Band {
  int view, top, phase;
};

// Which of the groups with these running totals holds the item `number`, which then counts from
// that group's start.
template <class Count>
NC_INLINE int find_group(const Count* ends, int groups, i64& number) {
  int low = 0, high = groups - 1;
  while (low < high) {
    const int middle = (low + high) / 2;
    if (ends[middle] > number)
      high = middle;
    else
      low = middle + 1;
  }
  if (low > 0) number -= ends[low - 1];
  return low;
}

// The place in a slot of its valid pixel `number`.
NC_INLINE int find_pixel(const PoolShape& pool, const u8* pixels, const int* ends, i64 number) {
  const int run = find_group(ends, pool.runs, number);
  int place = run * pool.run;
  if (ends[run] - (run > 0 ? ends[run - 1] : 0) == pool.run) return place + int(number);
  const int last = min(place + pool.run, pool.rows * pool.width) - 1;
  for (; place < last; ++place)
    if (pixels[(place + 1) * pool.channels - 1] && number-- == 0) break;
  return place;
}

// Row i of `table` is the ray `first + i * every` of the whole block.
NC_KERNEL(128)
draw_rays(const u8* pixels, const int* bands, const i64* ends, const float* cameras,
          const float2* log_ranges, PoolShape pool, RayKeys keys, unsigned first, unsigned every,
          i64 count, int columns, float* table) {
  const i64 i = thread_number();
  if (i >= count) return;
  const unsigned ray = first + unsigned(i) * every;
  i64 number = uniform_below(ends[pool.slots - 1], keys.high, keys.low, ray);
  const i64 slot = find_group(ends, pool.slots, number);

  constexpr int kBandColumns = sizeof(Band) / sizeof(int);
  const int* record = bands + slot * (kBandColumns + pool.runs);
  const Band band = {record[0], record[1], record[2]};
  pixels += slot * pool.rows * pool.width * pool.channels;
  const int place = find_pixel(pool, pixels, record + kBandColumns, number);
  const int x = place % pool.width;
  const int y = band.top + pool.stride * (place / pool.width) + (band.phase + 5 * x) % pool.stride;

  const RayCamera& camera = reinterpret_cast<const RayCamera*>(cameras)[band.view];
  float direction[3], square = 0.0f;
#pragma unroll
  for (int k = 0; k < 3; ++k) {
    direction[k] = camera.direction[k] + (camera.per_column[k] * x + camera.per_row[k] * y);
    square += direction[k] * direction[k];
  }
  const u8* pixel = pixels + place * pool.channels;
  const float length = sqrt(square), alpha = pool.channels == 5 ? pixel[3] / 255.0f : 1.0f;
  float* row = table + i * columns;
#pragma unroll
  for (int k = 0; k < 3; ++k) {
    const float background = uniform(keys.noise[k], ray);
    row[k] = camera.origin[k];
    row[3 + k] = direction[k] / length;
    row[7 + k] = pixel[k] / 255.0f * alpha + background * (1.0f - alpha);
    row[10 + k] = background;
  }
  row[6] = camera.time;
  row[13] = uniform(keys.noise[3], ray);
  if (!log_ranges) return;
  const int side = pool.depth_side;
  const int across = (2 * x + 1) * side / (2 * int(camera.width));
  const int down = (2 * y + 1) * side / (2 * int(camera.height));
  const float2 range = log_ranges[(i64(band.view) * side + down) * side + across];
  row[14] = range.x, row[15] = range.y;
}

}  // namespace nc
