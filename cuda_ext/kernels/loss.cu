// L1 + SSIM. The first kernel finds the loss and SSIM's three derivative maps; the second blurs
// those into the gradient. Both blur a tile in shared memory, one direction at a time.
#include "device.cuh"

namespace nc {

constexpr int kThreads = kTile * kTile, kPadded = kTile + 2 * kSsimRadius;

struct Frame {
  int width, height, channels;  // of the target
  int first_row, end_row;       // that count
  int first_own, end_own;       // whose loss and gradient are wanted
};

struct Images {
  const float* image;
  const u8* target;
  const u8* valid;
  Frame frame;
  Color background;

  NC_INLINE bool inside(int x, int y) const {
    return x >= 0 && x < frame.width && y >= 0 && y < frame.height;
  }
  NC_INLINE i64 place(int x, int y) const { return i64(y) * frame.width + x; }
  NC_INLINE bool known(int x, int y) const {
    return inside(x, y) && (!valid || valid[place(x, y)]);
  }
  NC_INLINE bool counts(int x, int y) const {
    return y >= frame.first_row && y < frame.end_row && known(x, y);
  }
  NC_INLINE bool owns(int y) const { return y >= frame.first_own && y < frame.end_own; }
  NC_INLINE float truth(i64 at, int c) const {
    const float color = target[at * frame.channels + c] * (1.0f / 255);
    if (frame.channels == 3) return color;
    const float alpha = target[at * 4 + 3] * (1.0f / 255);
    return color * alpha + background.channel[c] * (1.0f - alpha);
  }
};

template <int Inputs, int Planes>
struct Blur {
  float inputs[Inputs][kPadded][kPadded];
  float across[Planes][kPadded][kTile];

  // load(x, y, inputs) reads a pixel; expand(inputs, planes) gives what is to be blurred.
  template <class Load, class Expand>
  NC_INLINE void run(const Load& load, const Expand& expand, float (&blurred)[Planes]) {
    const int left = blockIdx.x * kTile - kSsimRadius, top = blockIdx.y * kTile - kSsimRadius;
    for (int i = threadIdx.x; i < kPadded * kPadded; i += kThreads) {
      float values[Inputs] = {};
      load(left + i % kPadded, top + i / kPadded, values);
      for (int k = 0; k < Inputs; ++k) inputs[k][i / kPadded][i % kPadded] = values[k];
    }
    __syncthreads();
    const int column = threadIdx.x % kTile;
    for (int row = threadIdx.x / kTile; row < kPadded; row += kTile) {
      float sums[Planes] = {};
#pragma unroll
      for (int tap = 0; tap <= 2 * kSsimRadius; ++tap) {
        float values[Inputs], planes[Planes];
        for (int k = 0; k < Inputs; ++k) values[k] = inputs[k][row][column + tap];
        expand(values, planes);
        for (int k = 0; k < Planes; ++k) sums[k] += weight(tap) * planes[k];
      }
      for (int k = 0; k < Planes; ++k) across[k][row][column] = sums[k];
    }
    __syncthreads();
    for (float& sum : blurred) sum = 0.0f;
#pragma unroll
    for (int tap = 0; tap <= 2 * kSsimRadius; ++tap)
      for (int k = 0; k < Planes; ++k)
        blurred[k] += weight(tap) * across[k][threadIdx.x / kTile + tap][column];
  }

  NC_INLINE static float weight(int tap) {
    return ssim_tap(max(tap - kSsimRadius, kSsimRadius - tap));
  }
};

using MomentBlur = Blur<2, 4>;
using SlopeBlur = Blur<3, 3>;

// `maps` is (channel, 3, height, width). `losses` gets each warp's share.
NC_KERNEL(256)
photometric_loss(const float* image, const u8* target, const u8* valid, Frame frame,
                 Color background, float l1_weight, float ssim_weight, float* maps, float* losses) {
  NC_SHARED(MomentBlur, blur);
  const Images in{image, target, valid, frame, background};
  const int x = blockIdx.x * kTile + threadIdx.x % kTile;
  const int y = blockIdx.y * kTile + threadIdx.x / kTile;
  const i64 at = in.place(x, y), plane = i64(frame.width) * frame.height;
  const bool counts = in.counts(x, y);
  float loss = 0.0f;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const auto load = [&](int x, int y, float* pair) {
      if (!in.known(x, y)) return;
      pair[0] = image[3 * in.place(x, y) + c], pair[1] = in.truth(in.place(x, y), c);
    };
    const auto moments_of = [](const float* pair, float* moments) {
      moments[0] = pair[0], moments[1] = pair[1];
      moments[2] = pair[0] * pair[0] + pair[1] * pair[1], moments[3] = pair[0] * pair[1];
    };
    float moments[4];
    blur.run(load, moments_of, moments);
    if (!in.inside(x, y)) continue;
    const Ssim<float> ssim(moments[0], moments[1], moments[2], moments[3]);
    const float partials[3] = {ssim.d_mean, ssim.d_squares, ssim.d_product};
    for (int k = 0; k < 3; ++k) maps[(3 * c + k) * plane + at] = counts ? partials[k] : 0.0f;
    if (counts && in.owns(y))
      loss +=
          l1_weight * abs(image[3 * at + c] - in.truth(at, c)) + ssim_weight * (1.0f - ssim.value);
  }
  loss = warp_sum(loss);
  const i64 block = i64(blockIdx.y) * gridDim.x + blockIdx.x;
  if (lane_number() == 0) losses[block * (kThreads / kWarp) + warp_number()] = loss;
}

NC_KERNEL(256)
photometric_loss_backward(const float* image, const u8* target, const u8* valid, Frame frame,
                          Color background, float l1_weight, float ssim_weight, const float* maps,
                          float* d_image) {
  NC_SHARED(SlopeBlur, blur);
  const Images in{image, target, valid, frame, background};
  const int x = blockIdx.x * kTile + threadIdx.x % kTile;
  const int y = blockIdx.y * kTile + threadIdx.x / kTile;
  const i64 at = in.place(x, y), plane = i64(frame.width) * frame.height;
#pragma unroll
  for (int c = 0; c < 3; ++c) {
    const auto load = [&](int x, int y, float* partials) {
      if (in.inside(x, y))
        for (int k = 0; k < 3; ++k) partials[k] = maps[(3 * c + k) * plane + in.place(x, y)];
    };
    const auto unchanged = [](const float* from, float* to) {
      for (int k = 0; k < 3; ++k) to[k] = from[k];
    };
    float partials[3];
    blur.run(load, unchanged, partials);
    if (!in.inside(x, y)) continue;
    const float ours = image[3 * at + c], theirs = in.truth(at, c);
    float gradient =
        -ssim_weight * (partials[0] + 2.0f * ours * partials[1] + theirs * partials[2]);
    if (in.counts(x, y)) gradient += l1_weight * (int(ours > theirs) - int(ours < theirs));
    d_image[3 * at + c] = in.owns(y) && in.known(x, y) ? gradient : 0.0f;
  }
}

}  // namespace nc
