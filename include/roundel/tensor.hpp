// Element types, shapes and non-owning views of memory. Plain values, usable from any thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "roundel/export.hpp"

namespace roundel {

enum class DataType : std::uint8_t {
  boolean,
  int8,
  uint8,
  int16,
  uint16,
  int32,
  uint32,
  int64,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
};

/// Integers wrap on overflow and their average rounds towards zero. For booleans, sum and max
/// mean "any", product and min mean "all", and there is no average. Only floats have a weighted
/// one. A NaN on any rank reaches the result, of a min or a max too.
enum class Reduction : std::uint8_t {
  sum,
  average,
  min,
  max,
  product,
  weighted_average,
  /// Adasum combines floats tensor by tensor: it adds orthogonal ones and averages parallel ones.
  adasum,
};

/// Ways to send fewer bytes of a float32 sum or average. All lose precision. A 16-bit float is
/// widened to float32 for the journey, unless it is given the compression of its own type.
enum class Compression : std::uint8_t {
  none,
  float16,   ///< Values past 65,504 overflow, and those under 3e-8 vanish.
  bfloat16,  ///< The range of float32, with 8 bits of precision.
  powersgd,  ///< Low-rank factors with error feedback. It has state, so only Gradients takes it.
};

enum class Memory : std::uint8_t { host, device };

/// A cudaStream_t, which converts to this by itself. Null is CUDA's legacy default stream.
using Stream = void*;

using Shape = std::vector<std::int64_t>;

ROUNDEL_API std::size_t size_of(DataType type);
/// Throws UsageError for a negative extent or a count too large to address.
ROUNDEL_API std::size_t element_count(const Shape& shape);
ROUNDEL_API std::string to_string(DataType type);
ROUNDEL_API std::string to_string(Reduction reduction);
ROUNDEL_API std::string to_string(Compression compression);
ROUNDEL_API std::string to_string(Memory memory);
ROUNDEL_API std::string to_string(const Shape& shape);

template <class T>
constexpr DataType data_type_of() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "Roundel has no such element type");
  if constexpr (std::is_same_v<T, bool>) {
    return DataType::boolean;
  } else if constexpr (std::is_floating_point_v<T>) {
    return sizeof(T) == 4 ? DataType::float32 : DataType::float64;
  } else if constexpr (sizeof(T) == 1) {
    return std::is_signed_v<T> ? DataType::int8 : DataType::uint8;
  } else if constexpr (sizeof(T) == 2) {
    return std::is_signed_v<T> ? DataType::int16 : DataType::uint16;
  } else if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? DataType::int32 : DataType::uint32;
  } else {
    return std::is_signed_v<T> ? DataType::int64 : DataType::uint64;
  }
}

/// A run of elements that someone else owns. Converts to std::span in C++20.
template <class T>
class Span {
 public:
  Span() = default;
  Span(T* data, std::size_t size) : data_(data), size_(size) {}

  T* data() const { return data_; }
  std::size_t size() const { return size_; }
  T* begin() const { return data_; }
  T* end() const { return data_ + size_; }
  T& operator[](std::size_t index) const { return data_[index]; }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Dense memory that someone else owns, with its type and shape. Use it as Tensor or ConstTensor.
template <class Void>
class BasicTensor {
  template <class T>
  using IfElement =
      std::enable_if_t<std::is_arithmetic_v<T> && std::is_convertible_v<T*, Void*>, bool>;

 public:
  /// Makes a tensor without elements.
  BasicTensor() = default;

  BasicTensor(Void* data, DataType type, Shape shape)
      : data_(data), type_(type), shape_(std::move(shape)) {}

  template <class T, IfElement<T> = true>
  BasicTensor(T* data, Shape shape)
      : BasicTensor(data, data_type_of<std::remove_const_t<T>>(), std::move(shape)) {}

  /// Views a std::vector, std::array or other contiguous container as one dimension.
  template <class Container,
            IfElement<std::remove_pointer_t<decltype(std::declval<Container&>().data())>> = true>
  BasicTensor(Container& elements)
      : BasicTensor(elements.data(), {static_cast<std::int64_t>(elements.size())}) {}

  template <class T, IfElement<T> = true>
  BasicTensor(Span<T> elements)
      : BasicTensor(elements.data(), {static_cast<std::int64_t>(elements.size())}) {}

  /// A Tensor is also a ConstTensor.
  template <class Other, std::enable_if_t<std::is_same_v<const Other, Void>, bool> = true>
  BasicTensor(const BasicTensor<Other>& other)
      : data_(other.data()),
        type_(other.type()),
        memory_(other.memory()),
        stream_(other.stream()),
        shape_(other.shape()) {}

  /// The same view, marked as memory of the context's GPU. An operation on it starts after the
  /// work that is queued on `stream` when the operation is submitted.
  BasicTensor on_device(Stream stream = nullptr) const {
    BasicTensor marked = *this;
    marked.memory_ = Memory::device;
    marked.stream_ = stream;
    return marked;
  }

  Void* data() const { return data_; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  Memory memory() const { return memory_; }
  Stream stream() const { return stream_; }
  std::size_t count() const { return element_count(shape_); }
  std::size_t bytes() const { return count() * size_of(type_); }

 private:
  Void* data_ = nullptr;
  DataType type_ = DataType::uint8;
  Memory memory_ = Memory::host;
  Stream stream_ = nullptr;
  Shape shape_{0};
};

using Tensor = BasicTensor<void>;
using ConstTensor = BasicTensor<const void>;

/// How to reduce. A plain Reduction converts to this.
struct ReduceOptions {
  ReduceOptions(Reduction how) : reduction(how) {}

  static ReduceOptions weighted_average(double my_weight) {
    ReduceOptions options(Reduction::weighted_average);
    options.weight = my_weight;
    return options;
  }

  Reduction reduction;
  /// These multiply each input and the result. They suit only floats, and must match on all ranks.
  double prescale = 1;
  double postscale = 1;
  /// This rank's part in a weighted average, such as its number of samples. With a weight of 0 its
  /// values are not read; if all weights are 0 the result is 0.
  double weight = 1;
  Compression compression = Compression::none;
};

}  // namespace roundel
