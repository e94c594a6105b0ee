// Gathers an encodable value of any length from each rank. It goes through the public API, so any
// thread that may use the context may call it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/wire.hpp"
#include "roundel/context.hpp"

namespace roundel {

/// Returns one value for each rank, which is empty for a rank that has joined.
template <class Value>
std::vector<Value> allgather_object(Context& context, const Value& mine, const std::string& name) {
  const std::string bytes = wire::encode(mine);
  const Rows all = context.allgather(
      ConstTensor(bytes.data(), DataType::uint8, {static_cast<std::int64_t>(bytes.size())}), name);
  std::vector<Value> values(all.splits.size());
  const char* next = static_cast<const char*>(all.tensor.data());
  for (std::size_t rank = 0; rank < values.size(); next += all.splits[rank++]) {
    if (all.splits[rank] == 0) continue;
    values[rank] = wire::decode<Value>(std::string_view(next, all.splits[rank]));
  }
  return values;
}

}  // namespace roundel
