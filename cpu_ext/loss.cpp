// L1 + SSIM and their gradient in one sweep. A task takes a patch of the image and streams down it,
// holding only the rows that the window still needs, so nothing image-sized is stored.
//
// Channels stay interleaved: a row is 3 * width floats, and horizontal taps lie 3 apart.
#include <numeric>

#include "kernels.h"
#include "threads.h"

namespace nc {
namespace {

constexpr int kTaps = 2 * kSsimRadius + 1;
constexpr int kMargin = 16;  // floats: whole vectors, and at least 3 * kSsimRadius
constexpr int kMostPatchFloats = 288, kMostPatchRows = 160;
constexpr int kLine = kMostPatchFloats + 4 * kMargin;

// A patch's floats of one row, from two margins before its first.
struct alignas(64) Line {
  float at[kLine];
};

struct Workspace {
  Line image[kTaps], target[kTaps], valid[kTaps];  // rings, by row
  Line products[2], derivatives[3];
  Line moments[kTaps][4];   // ring: blurred along the row
  Line partials[kTaps][3];  // ring: the derivatives of SSIM, blurred along the row
};

template <class At>
NC_INLINE Vec blur(const At& at) {
  Vec sum = ssim_tap(0) * at(0);
#pragma GCC unroll 5
  for (int d = 1; d <= kSsimRadius; ++d) sum += ssim_tap(d) * (at(-d) + at(d));
  return sum;
}

NC_INLINE void blur_along(const Line& from, int begin, int end, Line& to) {
  for (int i = begin; i < end; i += kLanes)
    blur([&](int d) { return Vec::load(from.at + i + 3 * d); }).store(to.at + i);
}

constexpr int ring(int row) { return (row + 2 * kTaps) % kTaps; }

// The ring's lines around a row.
template <int Maps>
struct Window {
  const Line* lines[kTaps];

  NC_INLINE Window(const Line (&rows)[kTaps][Maps], int row) {
    for (int i = 0; i < kTaps; ++i) lines[i] = rows[ring(row + i - kSsimRadius)];
  }
  NC_INLINE Vec blurred(int map, int i) const {
    return blur([&](int d) { return Vec::load(lines[d + kSsimRadius][map].at + i); });
  }
};

class Patch {
 public:
  Patch(const LossInput& input, Workspace& work, int first_float, int floats)
      : in_(input),
        work_(work),
        origin_(first_float - 2 * kMargin),
        floats_(floats),
        end_(2 * kMargin + int(divide_up(floats, kLanes)) * kLanes) {}

  double sweep(int top, int bottom, float* d_image) {
    for (int row = top - 2 * kSsimRadius; row < bottom + 2 * kSsimRadius; ++row) {
      read_row(row);
      const int middle = row - kSsimRadius, last = middle - kSsimRadius;
      if (middle >= top - kSsimRadius) compare_row(middle, middle >= top && middle < bottom);
      if (last >= top) write_row(last, d_image);
    }
    return loss_;
  }

 private:
  bool counts(int row) const { return row >= in_.first_row && row < in_.end_row; }

  // Both images are zero outside the image and where it is not valid.
  void read_row(int row) {
    Line &image = work_.image[ring(row)], &target = work_.target[ring(row)];
    Line& valid = work_.valid[ring(row)];
    const int size = end_ + 2 * kMargin;
    const bool inside = row >= 0 && row < in_.height;
    const int begin = inside ? std::max(0, -origin_) : size;
    const int end = inside ? std::min(size, 3 * in_.width - origin_) : size;
    for (Line* line : {&image, &target, &valid}) {
      std::fill(line->at, line->at + begin, 0.0f);
      std::fill(line->at + end, line->at + size, 0.0f);
    }
    if (inside) {
      const int64_t first = int64_t(row) * in_.width * 3 + origin_ + begin;
      std::copy_n(in_.image + first, end - begin, image.at + begin);
      read_target(first, end - begin, target.at + begin);
      std::fill(valid.at + begin, valid.at + end, 1.0f);
      if (in_.valid)
        mask_out(first, end - begin, image.at + begin, target.at + begin, valid.at + begin);
    }

    for (int i = 0; i < size; i += kLanes) {
      const Vec x = Vec::load(image.at + i), y = Vec::load(target.at + i);
      (x * x + y * y).store(work_.products[0].at + i);
      (x * y).store(work_.products[1].at + i);
    }
    const Line* sources[] = {&image, &target, &work_.products[0], &work_.products[1]};
    for (int map = 0; map < 4; ++map)
      blur_along(*sources[map], kMargin, end_ + kMargin, work_.moments[ring(row)][map]);
  }

  void read_target(int64_t first, int count, float* __restrict to) const {
    constexpr float kUnit = 1.0f / 255.0f;
    if (in_.target_channels == 3) {
      const uint8_t* __restrict from = in_.target + first;
      for (int i = 0; i < count; ++i) to[i] = from[i] * kUnit;
      return;
    }
    float composed[kLine + 6];
    const uint8_t* __restrict from = in_.target + first / 3 * 4;
    const int skipped = int(first % 3), pixels = int(divide_up(skipped + count, 3));
    const Color background = in_.background;
    for (int i = 0; i < pixels; ++i) {
      const float alpha = from[4 * i + 3] * kUnit;
      for (int c = 0; c < 3; ++c)
        composed[3 * i + c] = from[4 * i + c] * kUnit * alpha + background[c] * (1.0f - alpha);
    }
    std::copy_n(composed + skipped, count, to);
  }

  void mask_out(int64_t first, int count, float* image, float* target, float* valid) const {
    const uint8_t* from = in_.valid + first / 3;
    const int skipped = int(first % 3);
    if (!std::memchr(from, 0, divide_up(skipped + count, 3))) return;
    for (int i = 0; i < count; ++i)
      if (!from[(skipped + i) / 3]) image[i] = target[i] = valid[i] = 0.0f;
  }

  void compare_row(int row, bool own_row) {
    auto& partials = work_.partials[ring(row)];
    if (!counts(row)) {
      for (Line& line : partials) std::fill_n(line.at, kLine, 0.0f);
      return;
    }
    const Window<4> window(work_.moments, row);
    Vec dissimilarity = 0.0f;
    for (int i = kMargin; i < end_ + kMargin; i += kLanes) {
      const Ssim<Vec> ssim(window.blurred(0, i), window.blurred(1, i), window.blurred(2, i),
                           window.blurred(3, i));
      const Vec weight = -in_.ssim_weight * Vec::load(work_.valid[ring(row)].at + i);
      (weight * ssim.d_mean).store(work_.derivatives[0].at + i);
      (weight * ssim.d_squares).store(work_.derivatives[1].at + i);
      (weight * ssim.d_product).store(work_.derivatives[2].at + i);
      if (i >= 2 * kMargin && i < end_) dissimilarity += weight * (ssim.value - 1.0f);
    }
    if (own_row) loss_ += sum_lanes(dissimilarity);
    for (int map = 0; map < 3; ++map)
      blur_along(work_.derivatives[map], 2 * kMargin, end_, partials[map]);
  }

  void write_row(int row, float* d_image) {
    const Window<3> window(work_.partials, row);
    const float l1_weight = counts(row) ? in_.l1_weight : 0.0f;
    Line& gradient = work_.derivatives[0];
    Vec distance = 0.0f;
    for (int i = 2 * kMargin; i < end_; i += kLanes) {
      const Vec x = Vec::load(work_.image[ring(row)].at + i);
      const Vec y = Vec::load(work_.target[ring(row)].at + i);
      const Vec grad = select(x > y, l1_weight, select(x < y, -l1_weight, 0.0f)) +
                       window.blurred(0, i) + 2.0f * x * window.blurred(1, i) +
                       y * window.blurred(2, i);
      (grad * Vec::load(work_.valid[ring(row)].at + i)).store(gradient.at + i);
      distance += abs(x - y);
    }
    loss_ += l1_weight * sum_lanes(distance);
    std::copy_n(gradient.at + 2 * kMargin, floats_,
                d_image + int64_t(row) * in_.width * 3 + origin_ + 2 * kMargin);
  }

  const LossInput& in_;
  Workspace& work_;
  const int origin_;  // the place in an image row of a line's first float
  const int floats_;
  const int end_;  // of the patch's own floats in a line, rounded up to whole vectors
  double loss_ = 0;
};

}  // namespace

double photometric_loss(const LossInput& input, float* d_image) {
  const int floats = 3 * input.width, rows = input.end_own - input.first_own;
  std::fill_n(d_image, int64_t(input.first_own) * floats, 0.0f);
  std::fill(d_image + int64_t(input.end_own) * floats, d_image + int64_t(input.height) * floats,
            0.0f);
  if (floats == 0 || rows == 0) return 0;
  const int64_t even_floats = divide_up(floats, divide_up(floats, kMostPatchFloats));
  const int patch_floats = int(divide_up(even_floats, kMargin)) * kMargin;
  const int patch_rows = int(divide_up(rows, 2 * divide_up(rows, 2 * kMostPatchRows)));
  const int64_t across = divide_up(floats, patch_floats);

  std::vector<double> losses(across * divide_up(rows, patch_rows));
  run_tasks(int64_t(losses.size()), [&](int64_t i) {
    static thread_local Buffer<Workspace> work;
    const int first = int(i % across) * patch_floats;
    const int top = input.first_own + int(i / across) * patch_rows;
    losses[i] = Patch(input, *work.reserve(1), first, std::min(patch_floats, floats - first))
                    .sweep(top, std::min(input.end_own, top + patch_rows), d_image);
  });
  return std::accumulate(losses.begin(), losses.end(), 0.0);
}

}  // namespace nc
