// The calls of CUDA's driver that our launcher and torch's expandable segments make.
#include <cuda.h>
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "card.h"

namespace {

CUresult succeed() { return CUDA_SUCCESS; }

template <typename T, typename Value>
CUresult give(T* result, Value value) {
  *result = static_cast<T>(value);
  return CUDA_SUCCESS;
}

CUresult enqueue(card::Count kind, CUstream stream, const char* name = "") {
  card::enqueue(kind, stream, name);
  return CUDA_SUCCESS;
}

void* const context = card::new_handle();

}  // namespace

void* card::driver_function(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  // cuda.h renames the functions that have had a second version.
  for (const char* suffix : {"_v2", ""})
    if (void* function = dlsym(library, (std::string(name) + suffix).c_str())) return function;
  return reinterpret_cast<void*>(succeed);
}

extern "C" {

CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t,
                          CUdriverProcAddressQueryResult* status) {
  if (status) *status = CU_GET_PROC_ADDRESS_SUCCESS;
  return give(function, card::driver_function(name));
}

CUresult cuDriverGetVersion(int* version) { return give(version, card::kCudaVersion); }

CUresult cuDeviceGet(CUdevice* device, int number) { return give(device, number); }

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute, CUdevice) { return give(value, 0); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* result, CUdevice) { return give(result, context); }

CUresult cuCtxGetCurrent(CUcontext* result) { return give(result, context); }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  return give(active, 1);
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return give(module, card::new_handle());
}

// A function's handle is its name.
CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return give(function, static_cast<void*>(strdup(name)));
}

CUresult cuLaunchKernel(CUfunction function, unsigned, unsigned, unsigned, unsigned, unsigned,
                        unsigned, unsigned, CUstream stream, void**, void**) {
  return enqueue(card::kOwnKernels, stream, reinterpret_cast<const char*>(function));
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* how, CUfunction function, void**, void**) {
  return enqueue(card::kOwnKernels, how->hStream, reinterpret_cast<const char*>(function));
}

CUresult cuMemsetD8Async(CUdeviceptr, unsigned char, size_t, CUstream stream) {
  return enqueue(card::kMemsets, stream);
}

CUresult cuMemsetD32Async(CUdeviceptr, unsigned, size_t, CUstream stream) {
  return enqueue(card::kMemsets, stream);
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr, const void*, size_t, CUstream stream) {
  return enqueue(card::kUploads, stream, "from the host");
}

CUresult cuMemcpyDtoHAsync(void* host, CUdeviceptr, size_t bytes, CUstream stream) {
  card::download(host, bytes, stream);
  return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream stream) {
  card::wait_for_stream(stream);
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t, CUdeviceptr,
                             unsigned long long) {
  return give(address, card::reserve_addresses(bytes));
}

CUresult cuMemCreate(CUmemGenericAllocationHandle* handle, size_t bytes, const CUmemAllocationProp*,
                     unsigned long long) {
  const auto key = reinterpret_cast<uintptr_t>(card::new_handle());
  return card::allocate(key, bytes) ? give(handle, key) : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  card::release(handle);
  return CUDA_SUCCESS;
}

}  // extern "C"
