#include "bindings/c/boundary.hpp"

#include <algorithm>
#include <cstring>
#include <new>

#include "base/map_each.hpp"

namespace roundel::c_api {
namespace {

thread_local std::string error_storage;
thread_local const char* error_text = "";

roundel_status store_error(roundel_status status, const char* function, const char* text) noexcept {
  try {
    error_storage = std::string(function) + ": " + text;
    error_text = error_storage.c_str();
  } catch (const std::bad_alloc&) {
    error_text = "out of memory";
  }
  return status;
}

std::size_t callers_size(const void* external, const StructLayout& layout) {
  require_pointer(external, layout.what);
  std::size_t size = 0;
  std::memcpy(&size, external, sizeof size);
  // The upper limit catches most sizes that were never set.
  if (size >= layout.first_size && size <= 4096) return size;
  throw UsageError("the struct_size of " + std::string(layout.what) + " is " +
                   std::to_string(size) + ". Set it to the sizeof the struct.");
}

Tensor convert_tensor(const roundel_tensor& given) {
  const Tensor tensor(given.data, type_of(given.type),
                      list_of(given.shape, given.dimensions, "a tensor's shape"));
  return memory_of(given.memory) == Memory::device ? tensor.on_device(given.stream) : tensor;
}

}  // namespace

roundel_status report_exception(const char* function) noexcept {
  try {
    throw;
  } catch (const UsageError& error) {
    return store_error(ROUNDEL_ERROR_USAGE, function, error.what());
  } catch (const SettingError& error) {
    return store_error(ROUNDEL_ERROR_SETTING, function, error.what());
  } catch (const MismatchError& error) {
    return store_error(ROUNDEL_ERROR_MISMATCH, function, error.what());
  } catch (const CommunicationError& error) {
    return store_error(ROUNDEL_ERROR_COMMUNICATION, function, error.what());
  } catch (const std::bad_alloc&) {
    return store_error(ROUNDEL_ERROR_OUT_OF_MEMORY, function, "out of memory");
  } catch (const std::exception& error) {
    return store_error(ROUNDEL_ERROR_OTHER, function, error.what());
  } catch (...) {
    return store_error(ROUNDEL_ERROR_OTHER, function, "an exception of unknown type");
  }
}

void require_pointer(const void* pointer, const char* what) {
  if (pointer == nullptr) throw UsageError(std::string(what) + " is null");
}

std::size_t read_bytes(const void* external, void* internal, const StructLayout& layout) {
  const std::size_t size = callers_size(external, layout);
  const std::size_t known = std::min(size, layout.size);
  const auto* bytes = static_cast<const char*>(external);
  if (std::any_of(bytes + known, bytes + size, [](char byte) { return byte != 0; })) {
    throw UsageError(std::string(layout.what) +
                     " sets fields that Roundel " ROUNDEL_VERSION
                     " does not have. Run with the version that the program was compiled for.");
  }
  std::memcpy(internal, external, known);
  return size;
}

void write_bytes(void* external, const void* internal, const StructLayout& layout) {
  const std::size_t size = callers_size(external, layout);
  std::memset(external, 0, size);
  std::memcpy(external, internal, std::min(size, layout.size));
  std::memcpy(external, &size, sizeof size);
}

Tensor tensor_of(const roundel_tensor* tensor, const char* what) {
  return convert_tensor(read_struct(tensor, what));
}

std::vector<Tensor> tensors_of(const roundel_tensor* tensors, std::size_t count) {
  return map_each(read_structs(tensors, count, "tensors"), convert_tensor);
}

void write_tensor(roundel_tensor* external, const Tensor& tensor, const Shape& shape) {
  write_struct(
      external, "tensor",
      {0, tensor.data(), static_cast<roundel_data_type>(tensor.type()),
       static_cast<roundel_memory>(tensor.memory()), shape.size(), shape.data(), tensor.stream()});
}

}  // namespace roundel::c_api

const char* roundel_last_error() { return roundel::c_api::error_text; }
const char* roundel_version() { return ROUNDEL_VERSION; }

roundel_status roundel_size_of(roundel_data_type type, size_t* bytes) {
  using namespace roundel::c_api;
  return guard(__func__, [&] { deref(bytes, "bytes") = roundel::size_of(type_of(type)); });
}
