// A stand-in card: it keeps accounts of the work and the memory that it is asked for, and computes
// nothing. runtime.cpp, driver.cpp and libraries.cpp put NVIDIA's interfaces on it, and card.py
// reads and scripts it.
#pragma once

#include <cstddef>
#include <cstdint>

namespace card {

constexpr int kCudaVersion = 13000;

// In the order of `Counts` in card.py.
enum Count {
  kTorchKernels,
  kOwnKernels,
  kMemsets,
  kMatrixProducts,
  kDeviceCopies,
  kUploads,
  kDownloads,
  kStreamWaits,
  kOtherWaits,
  kEvents,
  kCounts
};

using Stream = const void*;

struct Event {
  Stream stream = nullptr;
  uint64_t position = 0;  // in that stream's queue
};

// A value for an opaque handle, different each time.
void* new_handle();

// `name` is for the trace.
void enqueue(Count kind, Stream stream, const char* name);
void download(void* host, size_t bytes, Stream stream);
void record(Event& event, Stream stream);

void wait_for_stream(Stream stream);
void wait_for_event(const Event& event);
void wait_for_device(const char* cause);

size_t capacity();
size_t free_bytes();
// Addresses that nothing backs, so the host faults if it touches device memory.
uintptr_t reserve_addresses(size_t bytes);
// Returns false if the card is full.
bool allocate(uintptr_t key, size_t bytes);
void release(uintptr_t key);

void pin(const void* host, size_t bytes);
void unpin(const void* host);
bool is_pinned(const void* host);
bool is_on_device(const void* address);

// The driver's function of that name, or one that only succeeds.
void* driver_function(const char* name);

}  // namespace card
