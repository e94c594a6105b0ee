// The wire format of messages between the ranks of one job, which share a byte order and a version
// of the library. To make a struct encodable, list its members: `auto fields() { return
// std::tie(...); }`.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include "roundel/errors.hpp"

namespace roundel::wire {

template <class T>
concept Record = requires(T& value) {
  value.fields();
};

template <class T>
concept Sequence = requires(T& value) {
  value.resize(0);
};

template <class T>
void append(std::string& bytes, const T& value) {
  if constexpr (Record<T>) {
    // fields() only forms references, and they are only read here.
    std::apply([&](const auto&... field) { (append(bytes, field), ...); },
               const_cast<T&>(value).fields());
  } else if constexpr (std::is_same_v<T, std::string>) {
    append(bytes, std::uint64_t{value.size()});
    bytes += value;
  } else if constexpr (Sequence<T>) {
    append(bytes, std::uint64_t{value.size()});
    for (const auto& item : value) append(bytes, item);
  } else {
    static_assert(std::is_trivially_copyable_v<T>);
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

inline void require(bool well_formed) {
  if (!well_formed) {
    throw CommunicationError(
        "a message from another rank is malformed. Check that all ranks run one build of Roundel.");
  }
}

template <class T>
void consume(std::string_view& bytes, T& value) {
  if constexpr (Record<T>) {
    std::apply([&](auto&... field) { (consume(bytes, field), ...); }, value.fields());
  } else if constexpr (Sequence<T>) {
    std::uint64_t size = 0;
    consume(bytes, size);
    require(size <= bytes.size());
    if constexpr (std::is_same_v<T, std::string>) {
      value = bytes.substr(0, size);
      bytes.remove_prefix(size);
    } else {
      value.resize(size);
      for (auto& item : value) consume(bytes, item);
    }
  } else {
    require(sizeof value <= bytes.size());
    std::memcpy(&value, bytes.data(), sizeof value);
    bytes.remove_prefix(sizeof value);
  }
}

template <class T>
std::string encode(const T& value) {
  std::string bytes;
  append(bytes, value);
  return bytes;
}

template <class T>
T decode(std::string_view bytes) {
  T value{};
  consume(bytes, value);
  require(bytes.empty());
  return value;
}

}  // namespace roundel::wire
