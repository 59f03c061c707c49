// A stand-in for libcuda. It insists on a context and on a cubin that holds the kernel.
#include <elf.h>

#include <cstring>
#include <map>
#include <string>
#include <vector>

namespace {

enum { kSuccess = 0, kInvalidImage = 200, kInvalidContext = 201, kNotFound = 500 };

char context, other_context;
thread_local std::vector<void*> contexts;
int pushes;
int (*on_launch)(const char* kernel, const unsigned* sizes, void* stream, void** arguments);

int init(unsigned) { return kSuccess; }
int version(int* to) { return *to = 13000, kSuccess; }
int device(int* to, int number) { return *to = number, kSuccess; }
int retain(void** to, int) { return *to = &context, kSuccess; }
int current(void** to) { return *to = contexts.empty() ? nullptr : contexts.back(), kSuccess; }
int push(void* given) { return ++pushes, contexts.push_back(given), kSuccess; }
int pop(void** to) {
  return contexts.empty() ? kInvalidContext : (current(to), contexts.pop_back(), kSuccess);
}
bool in_context() { return !contexts.empty() && contexts.back() == &context; }

int load(std::string** module, const Elf64_Ehdr* image) {
  if (!in_context()) return kInvalidContext;
  if (memcmp(image, ELFMAG, SELFMAG) || image->e_machine != EM_CUDA) return kInvalidImage;
  *module = new std::string(reinterpret_cast<const char*>(image), image->e_shoff);
  return kSuccess;
}

int function(char** to, const std::string* module, const char* name) {
  if (module->find(".text." + std::string(name) + '\0') == std::string::npos) return kNotFound;
  return *to = strdup(name), kSuccess;
}

int launch(const char* kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
           unsigned bz, unsigned shared, void* stream, void** arguments, void** extra) {
  const unsigned sizes[] = {gx, gy, gz, bx, by, bz, shared, extra != nullptr};
  return in_context() ? on_launch(kernel, sizes, stream, arguments) : kInvalidContext;
}

}  // namespace

extern "C" void set_launch_handler(decltype(on_launch) handler) { on_launch = handler; }
extern "C" void enter_context(int ours) { contexts.push_back(ours ? &context : &other_context); }
extern "C" int context_depth() { return contexts.size(); }
extern "C" int context_pushes() { return pushes; }

extern "C" int cuGetProcAddress_v2(const char* name, void** to, int, unsigned long long, void*) {
  static const std::map<std::string, void*> known = {
      {"cuInit", (void*)init},           {"cuDriverGetVersion", (void*)version},
      {"cuDeviceGet", (void*)device},    {"cuDevicePrimaryCtxRetain", (void*)retain},
      {"cuCtxPushCurrent", (void*)push}, {"cuCtxPopCurrent", (void*)pop},
      {"cuModuleLoadData", (void*)load}, {"cuModuleGetFunction", (void*)function},
      {"cuLaunchKernel", (void*)launch}, {"cuCtxGetCurrent", (void*)current}};
  *to = known.count(name) ? known.at(name) : nullptr;
  return kSuccess;
}
