// What the module's bindings share. They check every size, so that no call can reach outside its
// arrays.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <stdexcept>
#include <tuple>

namespace nb = nanobind;

namespace nc {

template <class T, ssize_t... Size>
using Array = nb::ndarray<T, nb::shape<Size...>, nb::c_contig, nb::device::cpu>;
template <class T>
using Matrix = Array<T, -1, -1>;
template <class T>
using List = Array<T, -1>;

template <class T>
constexpr bool kIsArray = false;
template <class... Traits>
constexpr bool kIsArray<nb::ndarray<Traits...>> = true;
template <class... Parts>
constexpr bool kIsArray<std::tuple<Parts...>> = (kIsArray<Parts> || ...);

// Arrays are never converted: that would make a copy, and lose what is written to it.
template <class T>
auto argument() {
  if constexpr (kIsArray<T>) {
    return nb::arg().noconvert();
  } else {
    return nb::arg();
  }
}

template <class Arguments, class Function, size_t... Index>
void define(nb::module_& module, const char* name, Function function,
            std::index_sequence<Index...>) {
  module.def(name, function, argument<std::tuple_element_t<Index, Arguments>>()...);
}

template <class Result, class... Arguments>
void define(nb::module_& module, const char* name, Result (*function)(Arguments...)) {
  define<std::tuple<Arguments...>>(module, name, function, std::index_sequence_for<Arguments...>());
}

inline void require(bool condition, const char* what) {
  if (!condition) throw std::invalid_argument(what);
}

template <class A, class B>
bool same_size(const A& a, const B& b) {
  return a.shape(0) == b.shape(0) && a.shape(1) == b.shape(1);
}

void bind_splats(nb::module_& module);
void bind_fields(nb::module_& module);

}  // namespace nc
