#include "comm/protocol/request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <stdexcept>

#include "base/settings.hpp"
#include "base/text.hpp"

namespace roundel::protocol {
namespace {

std::string to_string(Kind kind) {
  static constexpr std::array names{"allreduce",
                                    "broadcast",
                                    "barrier",
                                    "allgather",
                                    "reduce-scatter",
                                    "alltoall",
                                    "sparse allreduce",
                                    "join",
                                    "gradient bucket",
                                    "declaration",
                                    "sharded gradient bucket",
                                    "gathering of shards"};
  return names.at(static_cast<std::size_t>(kind));
}

bool has_free_row_count(Kind kind) {
  return kind == Kind::allgather || kind == Kind::alltoall || kind == Kind::sparse_allreduce;
}

struct Aspect {
  std::string name;
  std::function<std::string(const Signature&)> value;
  const char* advice;
};

/// In the order of comparison, so that a later one may rely on the earlier ones being equal.
std::vector<Aspect> aspects_of(const Signature& model) {
  constexpr const char* same_model = "Check that every rank builds the same model.";
  constexpr const char* same_call = "Check that every rank makes the same call.";
  using S = const Signature&;
  std::vector<Aspect> aspects{
      {"operation", [](S s) { return to_string(s.kind); }, same_call},
      {"number of tensors", [](S s) { return std::to_string(s.further_shapes.size() + 1); },
       same_model},
      {has_free_row_count(model.kind) ? "shape after the first dimension" : "shape",
       [](S s) { return roundel::to_string(s.shape); }, same_model},
      {"type", [](S s) { return roundel::to_string(s.type); }, same_model},
      {"memory", [](S s) { return roundel::to_string(s.memory); }, same_call},
      {"reduction", [](S s) { return roundel::to_string(s.reduction); }, same_call},
      {"compression", [](S s) { return roundel::to_string(s.compression); }, same_call},
      {"algorithm", [](S s) { return roundel::to_string(s.algorithm); }, same_call},
      {"root", [](S s) { return std::to_string(s.root); }, same_call},
      {"prescale", [](S s) { return fmt::format("{}", s.prescale); }, same_call},
      {"postscale", [](S s) { return fmt::format("{}", s.postscale); }, same_call},
  };
  for (std::size_t index = 0; index < model.further_shapes.size(); ++index) {
    aspects.push_back({fmt::format("shape at index {}", index + 1),
                       [index](S s) { return roundel::to_string(s.further_shapes[index]); },
                       same_model});
  }
  return aspects;
}

}  // namespace

std::size_t Signature::bytes() const {
  std::size_t count = element_count(shape);
  for (const Shape& further : further_shapes) count += element_count(further);
  return count * size_of(type);
}

bool Signature::needs_every_rank() const {
  return kind == Kind::alltoall || kind == Kind::declaration || kind == Kind::bucket_scatter ||
         kind == Kind::bucket_gather || compression == Compression::powersgd;
}

std::size_t RequestHash::operator()(const Request& request) const {
  std::size_t hash = std::hash<std::string>{}(request.name);
  for (const std::int64_t extent : request.signature.shape) {
    hash = hash * 1000003 + static_cast<std::size_t>(extent);
  }
  return hash;
}

std::string describe(const std::string& name, Kind kind) {
  if (kind == Kind::join) return "join";
  return name.empty() ? "unnamed " + to_string(kind)
                      : fmt::format("{} \"{}\"", to_string(kind), escape_controls(name));
}

std::string describe_mismatch(const std::string& name, const std::vector<const Signature*>& of_rank,
                              const std::vector<std::string>& hosts) {
  const Signature& first = **std::find_if(of_rank.begin(), of_rank.end(), std::identity{});
  for (const Aspect& aspect : aspects_of(first)) {
    std::vector<std::string> values;
    values.reserve(of_rank.size());
    for (const Signature* signature : of_rank) {
      values.push_back(signature != nullptr ? aspect.value(*signature) : "");
    }
    const std::string differences = describe_differences(values, hosts);
    if (!differences.empty()) {
      return fmt::format("{}: ranks disagree on its {}: {}. {}", describe(name, first.kind),
                         aspect.name, differences, aspect.advice);
    }
  }
  throw std::logic_error("asked to describe a mismatch between equal signatures");
}

}  // namespace roundel::protocol
