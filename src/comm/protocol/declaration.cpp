#include "comm/protocol/declaration.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"

namespace roundel::protocol {

std::string compare_declarations(const std::vector<std::vector<Request>>& of_rank,
                                 const std::vector<std::string>& hosts) {
  const std::vector<Request>& first = of_rank.front();
  std::size_t index = std::string::npos;
  for (const std::vector<Request>& list : of_rank) {
    if (list == first) continue;
    const auto differing = std::mismatch(list.begin(), list.end(), first.begin(), first.end());
    index = std::min(index, static_cast<std::size_t>(differing.first - list.begin()));
  }
  if (index == std::string::npos) return {};

  std::vector<std::string> names;
  std::vector<const Signature*> signatures;
  for (const std::vector<Request>& list : of_rank) {
    names.push_back(index < list.size() ? fmt::format("\"{}\"", list[index].name) : "nothing");
    if (index < list.size()) signatures.push_back(&list[index].signature);
  }
  const std::string differences = describe_differences(names, hosts);
  if (differences.empty()) return describe_mismatch(first[index].name, signatures, hosts);
  return fmt::format(
      "ranks disagree on the gradient declared at index {}: {}. Check that every rank builds the "
      "same model.",
      index, differences);
}

}  // namespace roundel::protocol
