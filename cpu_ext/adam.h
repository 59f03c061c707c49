// Adam on one splat, or one row of a hash or voxel table.
#pragma once

#include "kernels.h"

namespace nc {

// Holds copies of the constants, which no store to a table can alias.
class RowAdam {
 public:
  explicit RowAdam(const AdamState& state)
      : state_(state), idle_grad_(state.sparse ? 0.0f : NAN) {}  // nothing equals NaN

  NC_INLINE void prefetch(int64_t row) const {
    for (int64_t column = 0; column < std::min(state_.active, state_.stride); column += 16) {
      __builtin_prefetch(state_.first + row * state_.stride + column, 1);
      __builtin_prefetch(state_.second + row * state_.stride + column, 1);
    }
  }

  // `values` and `gradient` point at the row.
  NC_INLINE void update(int64_t row, float* values, const float* gradient) const {
    float *first = state_.first + row * state_.stride,
          *second = state_.second + row * state_.stride;
    if (state_.step.shared_mean == 0.0f) {
      for (int64_t at = 0; at < state_.active; at += kLanes) {
        const Vec grad = Vec::load(gradient + at);
        const Mask idle = grad == idle_grad_;
        if (!all(idle)) update_vector(at, grad, idle, values, first, second);
      }
      return;
    }

    // The vector in which the shared columns start is of both kinds.
    constexpr int kMixed = kSharedMomentColumns - kLanes;
    const Mask shares = to_float(lane_numbers()) >= float(kSharedColumn - kMixed);
    const Vec mixed = select(shares, Vec::load(gradient + kMixed), 0.0f);
    Vec squares = mixed * mixed;
    for (int64_t at = kSharedMomentColumns; at < state_.active; at += kLanes)
      squares += Vec::load(gradient + at) * Vec::load(gradient + at);
    const float sum = sum_each<1>(&squares).v[0];
    float moment = second[kSharedColumn];
    const bool moves = sum != 0.0f || !state_.sparse;
    const float factor = moves ? shared_update(state_.step, sum, moment) : 0.0f;

    for (int at = 0; at < kSharedMomentColumns; at += kLanes) {
      const Vec grad = Vec::load(gradient + at);
      const Mask idle = grad == idle_grad_;
      update_vector(at, grad, at == kMixed ? idle | shares : idle, values, first, second);
    }
    second[kSharedColumn] = moment;
    const auto descend = [&](int64_t at, Vec grad) {
      (Vec::load(values + at) - factor * Vec::load(state_.rates + at) * grad).store(values + at);
    };
    descend(kMixed, mixed);
    for (int64_t at = kSharedMomentColumns; at < state_.active; at += kLanes)
      descend(at, Vec::load(gradient + at));
  }

 private:
  NC_INLINE void update_vector(int64_t at, Vec grad, Mask idle, float* values, float* first,
                               float* second) const {
    const Vec before[] = {Vec::load(values + at), Vec::load(first + at), Vec::load(second + at)};
    Vec value = before[0], m = before[1], v = before[2];
    adam_update(state_.step, Vec::load(state_.rates + at), grad, value, m, v);
    select(idle, before[0], value).store(values + at);
    select(idle, before[1], m).store(first + at);
    select(idle, before[2], v).store(second + at);
  }

  const AdamState state_;
  const Vec idle_grad_;
};

}  // namespace nc
