// Runs a grid, one block at a time and one fibre a thread.
//
// To show races, it makes threads as uneven as CUDA allows: a lane runs until it must wait, and a
// warp until the block's barrier, before the next gets a turn. The seed decides who goes first.
#include <algorithm>
#include <cstdio>
#include <numeric>
#include <random>

#include "cuda.h"
#include "fibre.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

unsigned long long blocks_started, atomics;

namespace {

constexpr int kMostThreads = 1024, kMostRows = 65535;
constexpr size_t kStack = 64 * 1024 + 64;  // the odd line spreads the stacks over the cache

enum State { kReady, kAtWarp, kAtBlock, kDone };

struct Thread {
  Fibre fibre;
  State state;
  unsigned mask, value;
  int line;
};

Thread threads[kMostThreads];
unsigned met_values[kMostThreads];
bool block_vote;
alignas(64) char stacks[kMostThreads][kStack];
Fibre scheduler;
const Kernel* kernel;
void** arguments;
char error[256];
std::minstd_rand dice;

void wait(State state, unsigned mask, unsigned value, int line) {
  Thread& self = threads[threadIdx.x];
  self.state = state, self.mask = mask, self.value = value, self.line = line;
  self.fibre.switch_to(scheduler);
}

void run_thread() {
  kernel->call(arguments);
  wait(kDone, 0, 0, 0);
}

void report(const char* cause, int line, int thread) {
  snprintf(error, sizeof error, "%s (line %d, block %u,%u, thread %d)", cause, line, blockIdx.x,
           blockIdx.y, thread);
}

// Lets go of each group whose lanes have all come. Returns whether there was one.
bool release_groups(int first) {
  bool released = false;
  for (int i = first; i < first + 32; ++i) {
    const Thread& one = threads[i];
    if (one.state != kAtWarp) continue;
    bool complete = true;
    for (unsigned left = one.mask; left; left &= left - 1) {
      const Thread& other = threads[first + __builtin_ctz(left)];
      complete &= other.state == kAtWarp && other.mask == one.mask && other.line == one.line;
    }
    for (unsigned left = complete ? one.mask : 0; left; left &= left - 1) {
      const int other = first + __builtin_ctz(left);
      met_values[other] = threads[other].value, threads[other].state = kReady;
    }
    released |= complete;
  }
  return released;
}

void run_warp(int first, const int* lanes) {
  do {
    for (int i = 0; i < 32 && !*error; ++i) {
      threadIdx.x = first + lanes[i];
      if (threads[threadIdx.x].state == kReady) scheduler.switch_to(threads[threadIdx.x].fibre);
    }
  } while (!*error && release_groups(first));
  for (int i = first; i < first + 32 && !*error; ++i)
    if (threads[i].state == kAtWarp)
      report("not all lanes of a mask reach a warp operation", threads[i].line, i);
}

void run_block() {
  const int count = blockDim.x;
  ++blocks_started;
  for (int i = 0; i < count; ++i) {
#ifdef __SANITIZE_ADDRESS__
    ASAN_UNPOISON_MEMORY_REGION(stacks[i], kStack);
#endif
    threads[i].fibre.start(stacks[i], kStack, run_thread);
    threads[i].state = kReady;
  }
  int warps[kMostThreads / 32], lanes[32];
  std::iota(warps, warps + count / 32, 0);
  std::iota(lanes, lanes + 32, 0);
  while (true) {
    std::shuffle(warps, warps + count / 32, dice);
    std::shuffle(lanes, lanes + 32, dice);
    for (int i = 0; i < count / 32; ++i) run_warp(32 * warps[i], lanes);
    const auto waits = [](const Thread& thread) { return thread.state == kAtBlock; };
    const Thread* waiting = std::find_if(threads, threads + count, waits);
    if (*error || waiting == threads + count) return;
    const int line = waiting->line;
    block_vote = false;
    for (int i = 0; i < count; ++i) {
      if (!waits(threads[i]) || threads[i].line != line)
        return report("not all threads reach a barrier", line, i);
      block_vote |= threads[i].value;
      threads[i].state = kReady;
    }
  }
}

}  // namespace

bool meet_block(bool value, int line) {
  wait(kAtBlock, 0, value, line);
  return block_vote;
}

const unsigned* meet_warp(unsigned mask, unsigned value, int line) {
  if (!(mask >> lane() & 1)) fail("a lane is missing from its own mask", line);
  wait(kAtWarp, mask, value, line);
  return met_values + threadIdx.x / 32 * 32;
}

void fail(const char* cause, int line) {
  report(cause, line, threadIdx.x);
  wait(kDone, 0, 0, line);
  __builtin_unreachable();
}

// Returns what went wrong, or an empty text. `sizes` are those of the arguments, ending in zero.
NC_EXPORT const char* emulator_launch(const Kernel* launched, unsigned across, unsigned down,
                                      unsigned block, void** given, const unsigned* sizes,
                                      unsigned seed, unsigned long long* atomics_issued) {
  for (int i = 0; i == 0 || sizes[i - 1]; ++i)
    if (sizes[i] != launched->sizes[i]) return "an argument has the wrong size";
  if (!across || !down || down > kMostRows || !block || block % 32 || block > kMostThreads)
    return "a GPU would refuse this grid or block";
  kernel = launched, arguments = given, atomics = 0, *error = 0;
  gridDim = {across, down, 1}, blockDim = {block, 1, 1};
  dice.seed(seed + 1);
  const unsigned long long blocks = 1ull * across * down;
  for (unsigned long long i = 0; i < blocks && !*error; ++i) {
    const unsigned long long number = seed % 2 ? blocks - 1 - i : i;
    blockIdx = {unsigned(number % across), unsigned(number / across), 0};
    run_block();
  }
  *atomics_issued = atomics;
  return error;
}

}  // namespace emulator
