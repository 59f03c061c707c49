#include "card.h"

#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace card {
namespace {

// Between where Linux puts a program's heap and where it puts mappings.
constexpr uintptr_t kFirstAddress = uintptr_t{0x60} << 40, kEndAddress = uintptr_t{0x70} << 40;
constexpr size_t kAlignment = 2 << 20;

struct Queue {
  uint64_t length = 0, finished = 0;  // as far as the host knows
  bool just_blocked = false;          // in a copy, so that a synchronisation is the same wait
};

struct Replies {
  std::vector<std::string> contents;
  size_t next = 0;
};

using Responder = void (*)(void* host, size_t bytes);

struct State {
  std::mutex lock;
  int64_t counts[kCounts] = {};
  bool tracing = false;
  std::map<Stream, Queue> queues;
  std::map<size_t, Replies> replies;  // by the size of the copy
  std::string filler;
  Responder responder = nullptr;
  size_t capacity = size_t{80} << 30, used = 0;
  uintptr_t next_address = kFirstAddress;
  std::map<uintptr_t, size_t> allocations, pinned;
};

// Never destroyed: torch makes calls while the process exits.
State& state = *new State;
using Guard = std::lock_guard<std::mutex>;

void trace(const char* kind, const char* name) {
  if (!state.tracing) return;
  char* readable = name[0] == '_' ? abi::__cxa_demangle(name, nullptr, nullptr, nullptr) : nullptr;
  std::printf("%-9s%.200s\n", kind, readable ? readable : name);
  std::fflush(stdout);
  std::free(readable);
}

void count_wait(Count kind, const char* cause) {
  ++state.counts[kind];
  trace("WAIT", cause);
}

void answer(char* host, size_t bytes) {
  if (auto found = state.replies.find(bytes); found != state.replies.end()) {
    auto& [contents, next] = found->second;
    std::memcpy(host, contents[next++ % contents.size()].data(), bytes);
    return;
  }
  std::memset(host, 0, bytes);
  const std::string& filler = state.filler;
  for (size_t at = 0; !filler.empty() && at + filler.size() <= bytes; at += filler.size())
    std::memcpy(host + at, filler.data(), filler.size());
}

}  // namespace

void* new_handle() {
  static std::atomic<uintptr_t> last = 4096;
  return reinterpret_cast<void*>(last += 64);
}

void enqueue(Count kind, Stream stream, const char* name) {
  static const char* const kinds[] = {"torch", "ours", "memset", "product", "copy", "copy", "copy"};
  Guard guard(state.lock);
  ++state.counts[kind];
  Queue& queue = state.queues[stream];
  ++queue.length;
  queue.just_blocked = false;
  trace(kinds[kind], name);
}

void download(void* host, size_t bytes, Stream stream) {
  enqueue(kDownloads, stream, (std::to_string(bytes) + " bytes to the host").c_str());
  const bool blocks = !is_pinned(host);
  Responder responder;
  {
    Guard guard(state.lock);
    answer(static_cast<char*>(host), bytes);
    responder = state.responder;
    if (blocks) {
      Queue& queue = state.queues[stream];
      queue.finished = queue.length;
      queue.just_blocked = true;
      count_wait(kOtherWaits, "for a copy to pageable memory");
    }
  }
  if (responder) responder(host, bytes);  // it takes Python's lock, so not under ours
}

void record(Event& event, Stream stream) {
  Guard guard(state.lock);
  ++state.counts[kEvents];
  event = {stream, state.queues[stream].length};
}

void wait_for_stream(Stream stream) {
  Guard guard(state.lock);
  Queue& queue = state.queues[stream];
  if (queue.just_blocked) {
    --state.counts[kOtherWaits];
    ++state.counts[kStreamWaits];
  } else {
    count_wait(kStreamWaits, "for a stream");
  }
  queue.finished = queue.length;
  queue.just_blocked = false;
}

void wait_for_event(const Event& event) {
  Guard guard(state.lock);
  Queue& queue = state.queues[event.stream];
  if (event.position <= queue.finished) return;  // an earlier wait has passed it
  queue.finished = event.position;
  count_wait(kOtherWaits, "for an event");
}

void wait_for_device(const char* cause) {
  Guard guard(state.lock);
  for (auto& [stream, queue] : state.queues) queue.finished = queue.length;
  count_wait(kOtherWaits, cause);
}

size_t capacity() {
  Guard guard(state.lock);
  return state.capacity;
}

size_t free_bytes() {
  Guard guard(state.lock);
  return state.capacity - std::min(state.used, state.capacity);
}

uintptr_t reserve_addresses(size_t bytes) {
  Guard guard(state.lock);
  const uintptr_t first = state.next_address;
  state.next_address += (bytes / kAlignment + 1) * kAlignment;
  return first;
}

bool allocate(uintptr_t key, size_t bytes) {
  Guard guard(state.lock);
  if (state.used + bytes > state.capacity) return false;
  state.used += state.allocations[key] = bytes;
  return true;
}

void release(uintptr_t key) {
  Guard guard(state.lock);
  if (auto held = state.allocations.extract(key)) state.used -= held.mapped();
}

void pin(const void* host, size_t bytes) {
  Guard guard(state.lock);
  state.pinned[reinterpret_cast<uintptr_t>(host)] = bytes;
}

void unpin(const void* host) {
  Guard guard(state.lock);
  state.pinned.erase(reinterpret_cast<uintptr_t>(host));
}

bool is_pinned(const void* host) {
  Guard guard(state.lock);
  const auto address = reinterpret_cast<uintptr_t>(host);
  auto block = state.pinned.upper_bound(address);
  if (block == state.pinned.begin()) return false;
  --block;
  return address - block->first < block->second;
}

bool is_on_device(const void* address) {
  const auto value = reinterpret_cast<uintptr_t>(address);
  return kFirstAddress <= value && value < kEndAddress;
}

// What card.py calls.
extern "C" {

void card_read_counts(int64_t* counts) {
  Guard guard(state.lock);
  std::copy_n(state.counts, kCounts, counts);
}

void card_set_capacity(size_t bytes) {
  Guard guard(state.lock);
  state.capacity = bytes;
}

void card_set_tracing(bool tracing) {
  Guard guard(state.lock);
  state.tracing = tracing;
}

void card_set_replies(const char* contents, size_t bytes, size_t count) {
  Guard guard(state.lock);
  Replies& replies = state.replies[bytes] = {};
  for (size_t i = 0; i < count; ++i) replies.contents.emplace_back(contents + i * bytes, bytes);
}

void card_set_filler(const char* content, size_t bytes) {
  Guard guard(state.lock);
  state.filler.assign(content, bytes);
}

void card_set_responder(Responder responder) {
  Guard guard(state.lock);
  state.responder = responder;
}

}  // extern "C"
}  // namespace card
