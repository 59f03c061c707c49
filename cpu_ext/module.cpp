// The Python module.
#include "binding.h"
#include "threads.h"

namespace {

std::vector<std::string> instruction_sets() {
  std::vector<std::string> sets{"baseline"};
#if defined(__x86_64__)
  if (!(__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
        __builtin_cpu_supports("bmi")))
    return sets;
  sets.push_back("avx2");
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl"))
    sets.push_back("avx512");
#endif
  return sets;
}

}  // namespace

// The indirection expands NC_MODULE before nanobind pastes it into names.
#define NC_DEFINE_MODULE(name, variable) NB_MODULE(name, variable)

NC_DEFINE_MODULE(NC_MODULE, module) {
  module.def("instruction_sets", instruction_sets);
  module.def("set_threads", nc::set_threads);
  nc::bind_splats(module);
  nc::bind_fields(module);
}
