// What a rank asks for. An operation runs once every rank has made an equal request.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "roundel/options.hpp"
#include "roundel/tensor.hpp"

namespace roundel::protocol {

enum class Kind : std::uint8_t {
  allreduce,
  broadcast,
  barrier,
  allgather,
  reduce_scatter,
  alltoall,
  sparse_allreduce,
  join,
  bucket,          ///< An allreduce of declared gradients, in the library's memory.
  declaration,     ///< The setting up of a Gradients object or a process set.
  bucket_scatter,  ///< Like a bucket, but each rank gets only its share of the result.
  bucket_gather,   ///< The ranks' shares of tensors that are laid out like such a bucket.
};

struct Signature {
  Kind kind = Kind::barrier;
  DataType type = DataType::uint8;
  Shape shape{0};  ///< Of one row, where the ranks may have different numbers of rows.
  Reduction reduction = Reduction::sum;
  int root = 0;
  Memory memory = Memory::host;
  double prescale = 1;
  double postscale = 1;
  std::vector<Shape> further_shapes{};  ///< Of a group's tensors after the first.
  Compression compression = Compression::none;
  Algorithm algorithm = Algorithm::direct;

  /// Of all its tensors.
  std::size_t bytes() const;
  /// Whether a rank that has joined cannot be stood in for.
  bool needs_every_rank() const;
  auto fields() {
    return std::tie(kind, type, shape, reduction, root, memory, prescale, postscale, further_shapes,
                    compression, algorithm);
  }
  bool operator==(const Signature&) const = default;
};

struct Request {
  std::string name;  ///< Empty for an operation that matches by the order of calls.
  Signature signature;

  auto fields() { return std::tie(name, signature); }
  bool operator==(const Request&) const = default;
};

struct RequestHash {
  std::size_t operator()(const Request& request) const;
};

/// `allreduce "fc1.weight"`, or `unnamed barrier`.
std::string describe(const std::string& name, Kind kind);

/// The error for requests of one name that are not all equal, given each rank's signature, or null
/// for a rank that takes no part.
std::string describe_mismatch(const std::string& name, const std::vector<const Signature*>& of_rank,
                              const std::vector<std::string>& hosts);

/// No caller can use this name: they are refused names with a null character.
inline const std::string join_name(1, '\0');

}  // namespace roundel::protocol
