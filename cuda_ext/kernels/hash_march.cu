// Marching through a hash grid's field with the field inside the kernel, a ray a warp. The warp
// collects 32 occupied steps, finds their densities, and goes on only if light is left. So the host
// need not wait between waves, and fewer than 32 samples behind a surface are evaluated.
//
// The number of samples is not known beforehand, so each ray notes two lists of bits: which steps
// were occupied, and which of those it kept. A second kernel packs them once the counts are summed.
#include "density.cuh"
#include "levels.cuh"
#include "rays.cuh"

namespace nc {

constexpr int kThreads = 128, kMostFeatures = 32, kHidden = 64;

// Of the geometry's network: the first matrix transposed, and the density's row of the second.
struct alignas(16) DensityWeights {
  float of_feature[kMostFeatures][kHidden], of_hidden[kHidden];

  // The whole block calls this. The first matrix has `columns`, of which `levels` pairs are in use.
  NC_INLINE void load(const float* weights, int columns, int levels) {
    for (int i = threadIdx.x; i < 2 * levels * kHidden; i += kThreads)
      of_feature[i / kHidden][i % kHidden] = weights[i % kHidden * columns + i / kHidden];
    if (threadIdx.x < kHidden) of_hidden[threadIdx.x] = weights[kHidden * columns + threadIdx.x];
    __syncthreads();
  }

  NC_INLINE float density(const Levels& levels, int level_count, const float2* table,
                          const float (&point)[3]) const {
    float hidden[kHidden] = {}, output = 0.0f;
#pragma unroll 2
    for (int number = 0; number < level_count; ++number) {
      const Level level = levels.each[number];
      const float2 found = level.features(table, point);
#pragma unroll
      for (int i = 0; i < kHidden; ++i) {
        hidden[i] += of_feature[2 * number][i] * found.x;
        hidden[i] += of_feature[2 * number + 1][i] * found.y;
      }
    }
#pragma unroll
    for (int i = 0; i < kHidden; ++i)
      output += of_hidden[i] * (hidden[i] < 0.0f ? 0.0f : hidden[i]);
    return density_from(output);
  }
};

NC_LARGE_KERNEL(128)
hash_density(const float* points, i64 count, Levels levels, int level_count, const float2* table,
             const float* weights, int columns, float* densities) {
  NC_SHARED(DensityWeights, network);
  network.load(weights, columns, level_count);
  const i64 i = thread_number();
  if (i >= count) return;
  float point[3];
  load_column(points, count, i, point);
  densities[i] = network.density(levels, level_count, table, point);
}

struct MarchLimits {
  float low[3], high[3];  // of the outermost level
  float near, early_stop, alpha_threshold;
  int bounded;

  // As intersect_box in nerfcore/volume/space.py. A ray that misses leaves before it enters.
  NC_INLINE void cross(const Line& line, float& enter, float& leave) const {
    enter = near;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const float slope = abs(line.direction[i]) < 1e-20f ? 1e-20f : line.direction[i];
      const float a = (low[i] - line.origin[i]) / slope, b = (high[i] - line.origin[i]) / slope;
      enter = max(enter, min(a, b));
      leave = i ? min(leave, max(a, b)) : max(a, b);
    }
  }
};

// For each warp, a ring of the occupied steps that wait for their densities.
struct Waiting {
  int steps[kThreads / kWarp][2 * kWarp];
};

// `notes` is (count, 2, words). `counts` gets a zero, then each ray's kept samples, then its
// dropped ones. `jitter`, `span` and `light` may be null.
NC_LARGE_KERNEL(128)
hash_march(const float* rays, const float* jitter, i64 count, MarchGrid grid, int words, int* notes,
           float* enters, const u8* occupied, const float* mean_thickness, MarchLimits limits,
           const float* span, float* light, Levels levels, int level_count, const float2* table,
           const float* weights, int columns, i64* counts) {
  NC_SHARED(DensityWeights, network);
  NC_SHARED(Waiting, waiting);
  network.load(weights, columns, level_count);
  const i64 ray = thread_number() / kWarp;
  if (ray >= count) return;
  const int lane = lane_number();
  int *ring = waiting.steps[warp_number()], *hit_bits = notes + 2 * ray * words;
  int* kept_bits = hit_bits + words;

  const Line line(rays, ray);
  float enter, leave;
  limits.cross(line, enter, leave);
  if (span) leave = min(leave, span[count + ray]);
  const float shift = jitter ? jitter[ray] : 0.0f, wanted_from = span ? span[ray] : 0.0f;
  const bool prunes = limits.early_stop > 0.0f || limits.alpha_threshold > 0.0f;
  // The mean spares a young field, which is faint everywhere.
  const float thinnest = -log1pf(-min(0.25f * *mean_thickness, limits.alpha_threshold));

  float left = light ? light[ray] : 1.0f;
  int word = 0, found = 0, asked = 0, kept = 0;
  for (bool inside = enter < leave; !(left < limits.early_stop);) {
    for (; inside && word < words && found < asked + kWarp; ++word) {
      const int step = word * kWarp + lane;
      const float middle = Interval(grid, enter, float(step) + shift).middle();
      const bool hit = middle < leave && (!span || middle >= wanted_from) &&
                       is_occupied(grid, occupied, line, middle);
      const unsigned hits = __ballot_sync(kAllLanes, hit);
      if (hit) ring[(found + count_before(hits)) % (2 * kWarp)] = step;
      if (lane == 0) hit_bits[word] = int(hits);
      found += __popc(hits);
      inside = __all_sync(kAllLanes, middle < leave);
    }
    if (found == asked) break;

    __syncwarp();  // the ring is written
    const bool present = asked + lane < found;
    float thickness = 0.0f;
    if (present && prunes) {
      const Interval step(grid, enter, float(ring[(asked + lane) % (2 * kWarp)]) + shift);
      float point[3];
      line.unit_cube_point_at(step.middle(), limits.bounded, point);
      thickness = network.density(levels, level_count, table, point) * (step.end - step.start);
    }
    __syncwarp();  // and read
    const float seen = product_before(exponential(-thickness), left);
    const bool dropped = seen < limits.early_stop || thickness < thinnest;
    const unsigned keeping = __ballot_sync(kAllLanes, present && !dropped);
    if (lane == 0) kept_bits[asked / kWarp] = int(keeping);
    kept += __popc(keeping), asked = min(found, asked + kWarp);
  }

  __syncwarp();  // every lane has read the light
  if (lane) return;
  if (ray == 0) counts[0] = 0;
  if (light) light[ray] = left;
  enters[ray] = enter, counts[1 + ray] = kept, counts[1 + count + ray] = asked - kept;
}

NC_KERNEL(128)
pack_kept_samples(const float* jitter, i64 count, MarchGrid grid, int words, const int* notes,
                  const float* enters, const i64* offsets, float* starts, float* ends,
                  i64* ray_indices) {
  const i64 ray = thread_number() / kWarp;
  if (ray >= count) return;
  const int *hit_bits = notes + 2 * ray * words, *kept_bits = hit_bits + words;
  const float enter = enters[ray], shift = jitter ? jitter[ray] : 0.0f;
  const i64 last = offsets[ray + 1];
  i64 next = offsets[ray];
  for (int word = 0, found = 0; next < last; ++word) {
    const unsigned hits = hit_bits[word];
    if (!hits) continue;
    const int number = found + count_before(hits);
    const bool keeps =
        (hits >> lane_number() & 1) && (unsigned(kept_bits[number / kWarp]) >> number % kWarp & 1);
    const unsigned keeping = __ballot_sync(kAllLanes, keeps);
    // Steps that the march found but never asked about come last, and their bits are unwritten.
    if (const i64 i = next + count_before(keeping); keeps && i < last) {
      const Interval step(grid, enter, float(word * kWarp + lane_number()) + shift);
      starts[i] = step.start, ends[i] = step.end, ray_indices[i] = ray;
    }
    found += __popc(hits), next += __popc(keeping);
  }
}

}  // namespace nc
