// Carries arguments from C into the C++ API, and results and exceptions back, on any thread.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "roundel/context.hpp"
#include "roundel/roundel.h"

struct roundel_context {
  roundel::Context context;
};

namespace roundel::c_api {

/// Call this in a catch block. It stores the exception's text for roundel_last_error().
roundel_status report_exception(const char* function) noexcept;

template <class Body>
roundel_status guard(const char* function, Body body) noexcept {
  try {
    body();
    return ROUNDEL_OK;
  } catch (...) {
    return report_exception(function);
  }
}

void require_pointer(const void* pointer, const char* what);

template <class T>
T& deref(T* pointer, const char* what) {
  require_pointer(pointer, what);
  return *pointer;
}

/// Stores a result that the caller may decline with a null pointer.
template <class T>
void store_if_wanted(T* out, T value) {
  if (out != nullptr) *out = value;
}

inline Context& context_of(roundel_context* handle) { return deref(handle, "context").context; }
inline const Context& context_of(const roundel_context* handle) {
  return deref(handle, "context").context;
}

inline std::string text_of(const char* text, const char* what) { return &deref(text, what); }
inline std::string name_of(const char* name) { return name != nullptr ? name : ""; }

template <class T>
std::vector<T> list_of(const T* items, std::size_t count, const char* what) {
  if (count == 0) return {};
  require_pointer(items, what);
  return {items, items + count};
}

/// Gives the caller a new handle, or null if `make` throws. The handle is allocated first, so that
/// nothing can fail here once the other ranks have seen the call.
template <class Handle, class Make>
void create_handle(Handle** out, const char* what, Make make) {
  deref(out, what) = nullptr;
  *out = new Handle{make()};
}

/// The whole body of a C function that makes a handle.
template <class Handle, class Make>
roundel_status create(const char* function, Handle** out, const char* what, Make make) noexcept {
  return guard(function, [&] { create_handle(out, what, make); });
}

template <class Handle>
roundel_status destroy(const char* function, Handle* handle) noexcept {
  return guard(function, [&] { delete &deref(handle, "the handle"); });
}

/// The C constants have the values of the C++ enumerators.
template <class Enum>
Enum choice_of(std::int32_t value, Enum last, const char* what) {
  if (value < 0 || value > static_cast<std::int32_t>(last)) {
    throw UsageError(std::to_string(value) + " is not a " + what);
  }
  return static_cast<Enum>(value);
}

inline DataType type_of(roundel_data_type type) {
  return choice_of(type, DataType::float64, "roundel_data_type");
}
inline Memory memory_of(roundel_memory memory) {
  return choice_of(memory, Memory::device, "roundel_memory");
}
inline Reduction reduction_of(roundel_reduction reduction) {
  return choice_of(reduction, Reduction::adasum, "roundel_reduction");
}
inline Compression compression_of(roundel_compression compression) {
  return choice_of(compression, Compression::powersgd, "roundel_compression");
}

/// The size of each struct when it was first released. Adding a field must not change these.
template <class Struct>
extern const std::size_t first_size;
// NOLINTBEGIN(bugprone-macro-parentheses,bugprone-sizeof-expression)
#define ROUNDEL_FIRST_ENDED_WITH(Struct, field)     \
  template <>                                       \
  inline constexpr std::size_t first_size<Struct> = \
      offsetof(Struct, field) + sizeof(Struct::field)
ROUNDEL_FIRST_ENDED_WITH(roundel_tensor, stream);
ROUNDEL_FIRST_ENDED_WITH(roundel_reduce_options, weight);
ROUNDEL_FIRST_ENDED_WITH(roundel_options, host_name);
ROUNDEL_FIRST_ENDED_WITH(roundel_placement, core_share);
ROUNDEL_FIRST_ENDED_WITH(roundel_statistics, transfer_time_ns);
ROUNDEL_FIRST_ENDED_WITH(roundel_activity, last_completed);
ROUNDEL_FIRST_ENDED_WITH(roundel_gradient_spec, shape);
ROUNDEL_FIRST_ENDED_WITH(roundel_gradient_options, passes_per_step);
ROUNDEL_FIRST_ENDED_WITH(roundel_gradient_shard, count);
ROUNDEL_FIRST_ENDED_WITH(roundel_metric, weight);
ROUNDEL_FIRST_ENDED_WITH(roundel_sampler_spec, seed);
ROUNDEL_FIRST_ENDED_WITH(roundel_shard, global_size);
ROUNDEL_FIRST_ENDED_WITH(roundel_verdict, rank_count);
ROUNDEL_FIRST_ENDED_WITH(roundel_rank_figures, busy_cores);
// NOLINTEND(bugprone-macro-parentheses,bugprone-sizeof-expression)
#undef ROUNDEL_FIRST_ENDED_WITH

struct StructLayout {
  std::size_t first_size;
  std::size_t size;
  const char* what;
};

/// Returns the size of the caller's struct.
std::size_t read_bytes(const void* external, void* internal, const StructLayout& layout);
void write_bytes(void* external, const void* internal, const StructLayout& layout);

/// Fields that an older caller's struct lacks keep their value in `defaults`.
template <class Struct>
Struct read_struct(const Struct* external, const char* what, Struct defaults = {}) {
  read_bytes(external, &defaults, {first_size<Struct>, sizeof(Struct), what});
  return defaults;
}

/// The caller's struct size is also the array's stride.
template <class Struct>
std::vector<Struct> read_structs(const Struct* external, std::size_t count, const char* what) {
  std::vector<Struct> internal(count);
  const auto* next = reinterpret_cast<const std::byte*>(external);
  for (Struct& item : internal) {
    next += read_bytes(next, &item, {first_size<Struct>, sizeof(Struct), what});
  }
  return internal;
}

/// Fills as much as the caller's struct has room for.
template <class Struct>
void write_struct(Struct* external, const char* what, const Struct& internal) {
  write_bytes(external, &internal, {first_size<Struct>, sizeof(Struct), what});
}

Tensor tensor_of(const roundel_tensor* tensor, const char* what);
std::vector<Tensor> tensors_of(const roundel_tensor* tensors, std::size_t count);
/// The caller's struct points into `shape`, which must outlive it.
void write_tensor(roundel_tensor* external, const Tensor& tensor, const Shape& shape);

}  // namespace roundel::c_api
