cmake_minimum_required(VERSION 3.21)
project(nerfcore LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(Threads REQUIRED)

# Conda's compiler, or a cluster's module, may be newer than the libstdc++ that torch loads.
include(CheckLinkerFlag)
set(own_runtime -static-libstdc++ -Wl,--exclude-libs,ALL)
check_linker_flag(CXX "${own_runtime}" can_carry_runtime)
if(can_carry_runtime)
  add_link_options(${own_runtime})
endif()

# One module for each instruction set; nerfcore/kernels/cpu.py picks at run time. Separate modules
# keep the linker from lending one's wide instructions to another through an inline function.
function(add_cpu_kernels isa)
  file(GLOB sources CONFIGURE_DEPENDS cpu_ext/*.cpp)
  nanobind_add_module(_cpu_${isa} NOMINSIZE NB_DOMAIN nerfcore_${isa} ${sources})
  target_include_directories(_cpu_${isa} PRIVATE cpu_ext cuda_ext)
  target_compile_definitions(_cpu_${isa} PRIVATE NC_MODULE=_cpu_${isa})
  target_compile_options(_cpu_${isa} PRIVATE
    -O3 -Wall -Wextra -Wno-maybe-uninitialized -fno-math-errno -fno-trapping-math -ffp-contract=fast ${ARGN})
  target_link_libraries(_cpu_${isa} PRIVATE Threads::Threads)
  install(TARGETS _cpu_${isa} LIBRARY DESTINATION nerfcore/kernels)
endfunction()

add_cpu_kernels(baseline)  # SSE2 or NEON
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_cpu_kernels(avx2 -mavx2 -mfma -mbmi)
  add_cpu_kernels(avx512 -mavx512f -mavx512dq -mavx512bw -mavx512vl -mfma -mbmi)
endif()

# An installed nerfcore carries the workflow, for `nerfcore run`, and the sources that NVRTC compiles.
if(NOT SKBUILD_STATE STREQUAL "editable")
  install(FILES Snakefile DESTINATION nerfcore/_workflow)
  install(DIRECTORY workflow profiles config DESTINATION nerfcore/_workflow)
  install(DIRECTORY cuda_ext/ DESTINATION nerfcore/_cuda_ext)
endif()
