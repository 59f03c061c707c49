// The kernels' threads. Work is cut into tasks by its size alone, and tasks write to separate
// places, so results do not depend on the number of threads or on their timing.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

namespace nc {

void set_threads(int count);
int thread_count();

// Calls task(0) ... task(count - 1), roughly in order, with denormal numbers flushed to zero.
// Rethrows the first exception. Tasks must not call it themselves.
void run_tasks(int64_t count, const std::function<void(int64_t)>& task);

constexpr int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Calls task(begin, end) over [0, count) in ranges of `size`.
template <class Task>
void run_ranges(int64_t count, int64_t size, const Task& task) {
  run_tasks(divide_up(count, size),
            [&](int64_t i) { task(i * size, std::min(count, (i + 1) * size)); });
}

}  // namespace nc
