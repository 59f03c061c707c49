// The calls of CUDA's runtime that have to answer or be counted. All others only succeed.
#include <cuda_runtime_api.h>

#include <cstdio>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "card.h"

namespace {

// Those of compute capability 9.0.
constexpr int kMajor = 9, kProcessors = 132, kBlockThreads = 1024, kProcessorThreads = 2048;
constexpr int kSharedBytes = 48 << 10, kMostSharedBytes = 227 << 10, kRegisters = 1 << 16;
constexpr int kGridX = 0x7fffffff, kGridYZ = 0xffff;

struct Configuration {
  dim3 grid, block;
  size_t shared;
  cudaStream_t stream;
};

thread_local Configuration configured;
thread_local cudaError_t last_error = cudaSuccess;

// Filled while torch's libraries load.
auto& kernel_names = *new std::unordered_map<const void*, const char*>;

template <typename T, typename Value>
cudaError_t give(T* result, Value value) {
  *result = static_cast<T>(value);
  return cudaSuccess;
}

cudaError_t launch(const void* kernel, dim3 grid, dim3 block, cudaStream_t stream) {
  const unsigned threads = block.x * block.y * block.z;
  if (!(grid.x && grid.y && grid.z && threads) || threads > kBlockThreads || grid.x > kGridX ||
      grid.y > kGridYZ || grid.z > kGridYZ)
    return last_error = cudaErrorInvalidConfiguration;
  const auto named = kernel_names.find(kernel);
  card::enqueue(card::kTorchKernels, stream, named == kernel_names.end() ? "?" : named->second);
  return cudaSuccess;
}

card::Event& event_of(cudaEvent_t event) { return *reinterpret_cast<card::Event*>(event); }

}  // namespace

extern "C" {

// What nvcc's generated code calls.

void** __cudaRegisterFatBinary(void*) { return static_cast<void**>(card::new_handle()); }

void __cudaRegisterFunction(void**, const void* kernel, char*, const char* name) {
  kernel_names[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream) {
  configured = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared,
                                       cudaStream_t* stream) {
  *grid = configured.grid;
  *block = configured.block;
  *shared = configured.shared;
  return give(stream, configured.stream);
}

cudaError_t __cudaGetKernel(const void** handle, const void* kernel) {
  return give(handle, kernel);
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t,
                               cudaStream_t stream) {
  return launch(kernel, grid, block, stream);
}

// Launches and errors.

cudaError_t cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t,
                             cudaStream_t stream) {
  return launch(kernel, grid, block, stream);
}

cudaError_t cudaLaunchCooperativeKernel(const void* kernel, dim3 grid, dim3 block, void**, size_t,
                                        cudaStream_t stream) {
  return launch(kernel, grid, block, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void* kernel, void**) {
  return launch(kernel, how->gridDim, how->blockDim, how->stream);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

cudaError_t cudaPeekAtLastError() { return last_error; }

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorMemoryAllocation ? "out of memory" : "invalid launch configuration";
}

const char* cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

// The device.

cudaError_t cudaGetDeviceCount(int* count) { return give(count, 1); }

cudaError_t cudaGetDevice(int* device) { return give(device, 0); }

cudaError_t cudaDriverGetVersion(int* version) { return give(version, card::kCudaVersion); }

cudaError_t cudaRuntimeGetVersion(int* version) { return give(version, card::kCudaVersion); }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* result, int) {
  cudaDeviceProp& device = *result = {};
  std::snprintf(device.name, sizeof device.name, "Stand-in card");
  device.totalGlobalMem = card::capacity();
  device.major = kMajor;
  device.warpSize = 32;
  device.multiProcessorCount = kProcessors;
  device.maxBlocksPerMultiProcessor = 32;
  device.maxThreadsPerMultiProcessor = kProcessorThreads;
  device.maxThreadsPerBlock = device.maxThreadsDim[0] = device.maxThreadsDim[1] = kBlockThreads;
  device.maxThreadsDim[2] = 64;
  device.maxGridSize[0] = kGridX;
  device.maxGridSize[1] = device.maxGridSize[2] = kGridYZ;
  device.regsPerMultiprocessor = device.regsPerBlock = kRegisters;
  device.sharedMemPerBlock = kSharedBytes;
  device.sharedMemPerMultiprocessor = device.sharedMemPerBlockOptin = kMostSharedBytes;
  device.l2CacheSize = 50 << 20;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  static const std::unordered_map<int, int> known = {
      {cudaDevAttrComputeCapabilityMajor, kMajor},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMultiProcessorCount, kProcessors},
      {cudaDevAttrMaxThreadsPerBlock, kBlockThreads},
      {cudaDevAttrMaxThreadsPerMultiProcessor, kProcessorThreads},
      {cudaDevAttrMaxGridDimX, kGridX},
      {cudaDevAttrMaxGridDimY, kGridYZ},
      {cudaDevAttrMaxGridDimZ, kGridYZ},
      {cudaDevAttrMaxSharedMemoryPerBlock, kSharedBytes},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kMostSharedBytes},
  };
  const auto found = known.find(attribute);
  return give(value, found == known.end() ? 0 : found->second);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* result, const void*) {
  *result = {};
  result->binaryVersion = result->ptxVersion = 10 * kMajor;
  return give(&result->maxThreadsPerBlock, kBlockThreads);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void*, int threads,
                                                          size_t) {
  return give(blocks, kProcessorThreads / threads);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*,
                                                                   int threads, size_t, unsigned) {
  return give(blocks, kProcessorThreads / threads);
}

cudaError_t cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult* status) {
  if (status) *status = cudaDriverEntryPointSuccess;
  return give(function, card::driver_function(name));
}

// Streams and events.

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  return give(greatest, -3);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  return give(stream, card::new_handle());
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus* status) {
  return give(status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                     unsigned long long*, cudaGraph_t*, const cudaGraphNode_t**,
                                     const cudaGraphEdgeData**, size_t*) {
  return cudaStreamIsCapturing(stream, status);
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return give(event, static_cast<void*>(new card::Event));
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return cudaEventCreate(event);
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete &event_of(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  card::record(event_of(event), stream);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

// Not zero, since rates are divided by it.
cudaError_t cudaEventElapsedTime(float* ms, cudaEvent_t, cudaEvent_t) { return give(ms, 0.05); }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  card::wait_for_event(event_of(event));
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  card::wait_for_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  card::wait_for_device("for the device");
  return cudaSuccess;
}

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = card::free_bytes();
  return give(total, card::capacity());
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  const uintptr_t address = card::reserve_addresses(bytes);
  if (!card::allocate(address, bytes)) return last_error = cudaErrorMemoryAllocation;
  return give(memory, reinterpret_cast<void*>(address));
}

cudaError_t cudaFree(void* memory) {
  if (memory) card::wait_for_device("to free memory");
  card::release(reinterpret_cast<uintptr_t>(memory));
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** memory, size_t bytes, unsigned) {
  if (posix_memalign(memory, 4096, bytes)) return last_error = cudaErrorMemoryAllocation;
  card::pin(*memory, bytes);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* memory) {
  card::unpin(memory);
  std::free(memory);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* result, const void* address) {
  *result = {};
  if (card::is_on_device(address)) result->type = cudaMemoryTypeDevice;
  if (card::is_pinned(address)) result->type = cudaMemoryTypeHost;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t stream) {
  card::enqueue(card::kMemsets, stream, "");
  return cudaSuccess;
}

cudaError_t cudaMemset(void* memory, int value, size_t bytes) {
  return cudaMemsetAsync(memory, value, bytes, nullptr);
}

cudaError_t cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (!card::is_on_device(target))
    card::download(target, bytes, stream);
  else if (card::is_on_device(source))
    card::enqueue(card::kDeviceCopies, stream, "within the device");
  else
    card::enqueue(card::kUploads, stream, "from the host");
  return cudaSuccess;
}

cudaError_t cudaMemcpy2DAsync(void* target, size_t, const void* source, size_t, size_t width,
                              size_t rows, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(target, source, width * rows, kind, stream);
}

cudaError_t cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  cudaMemcpyAsync(target, source, bytes, kind, nullptr);
  return cudaStreamSynchronize(nullptr);
}

}  // extern "C"
