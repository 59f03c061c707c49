// Not OpenMP: Apple's compiler lacks it, and its barrier waits for a thread that has lost its core,
// whereas here such a thread is only waited for if it holds a task.
#include "threads.h"

#include <unistd.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#if defined(__SSE2__)
#include <immintrin.h>
#endif

namespace nc {
namespace {

// Long enough to bridge the Python between two kernels of a step.
constexpr auto kSpinBeforeSleep = std::chrono::microseconds(300);

// Adam's moments of unseen splats decay into denormals, which are very slow on many processors.
class FlushDenormals {
#if defined(__SSE2__)
  const unsigned saved_ = _mm_getcsr();

 public:
  FlushDenormals() { _mm_setcsr(saved_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(saved_); }
#else
  uint64_t saved_;

 public:
  FlushDenormals() {
    asm volatile("mrs %0, fpcr" : "=r"(saved_));
    asm volatile("msr fpcr, %0" : : "r"(saved_ | (1u << 24)));
  }
  ~FlushDenormals() { asm volatile("msr fpcr, %0" : : "r"(saved_)); }
#endif
};

class Pool {
 public:
  const pid_t process = getpid();

  void run(int threads, int64_t count, const std::function<void(int64_t)>& task) {
    std::lock_guard one_caller(caller_);
    const int helpers = int(std::min<int64_t>(threads, count)) - 1;
    for (; started_ < helpers; ++started_) std::thread(&Pool::serve, this, started_).detach();
    task_ = &task;
    count_ = count;
    next_ = 0;
    error_ = nullptr;
    if (helpers > 0) {
      std::lock_guard lock(sleep_);
      invited_ = helpers;
      ++generation_;
      wake_.notify_all();
    }
    work();
    invited_ = 0;
    while (working_ > 0) std::this_thread::yield();
    if (error_) std::rethrow_exception(error_);
  }

 private:
  void work() {
    FlushDenormals flush;
    try {
      for (int64_t i; (i = next_++) < count_;) (*task_)(i);
    } catch (...) {
      std::lock_guard lock(sleep_);
      if (!error_) error_ = std::current_exception();
    }
  }

  void serve(int number) {
    for (uint64_t seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + kSpinBeforeSleep;
      while (generation_ == seen && std::chrono::steady_clock::now() < deadline)
        std::this_thread::yield();
      if (generation_ == seen) {
        std::unique_lock lock(sleep_);
        wake_.wait(lock, [&] { return generation_ != seen; });
      }
      seen = generation_;
      ++working_;  // before the check, so that run() cannot return in between
      if (number < invited_) work();
      --working_;
    }
  }

  std::mutex caller_, sleep_;
  std::condition_variable wake_;
  const std::function<void(int64_t)>* task_ = nullptr;
  std::exception_ptr error_;
  int64_t count_ = 0;
  int started_ = 0;
  std::atomic<int64_t> next_{0};
  std::atomic<uint64_t> generation_{0};
  std::atomic<int> invited_{0}, working_{0};
};

std::atomic<int> wanted_threads{1};
std::atomic<Pool*> pool{nullptr};  // never freed: its threads outlive static destructors

}  // namespace

void set_threads(int count) { wanted_threads = std::max(1, count); }

int thread_count() { return wanted_threads; }

void run_tasks(int64_t count, const std::function<void(int64_t)>& task) {
  Pool* current = pool;
  if (!current || current->process != getpid()) pool = current = new Pool;  // a fork has no threads
  current->run(wanted_threads, count, task);
}

}  // namespace nc
