// A request describes the operation that a rank wants to run. It runs once every rank has made an
// equal request; otherwise the functions here say how they differ.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "base/rank_set.hpp"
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
  bucket,          ///< An allreduce of a bucket of declared gradients.
  declaration,     ///< The collective set-up of gradients, a process set, a buffer or a timeline.
  bucket_scatter,  ///< A reduce-scatter of a bucket, for ZeRO.
  bucket_gather,   ///< An allgather of tensors that are sharded like such a bucket.
  reduce,
  gather,
  scatter,
  send,  ///< This and the next involve two ranks, and are never negotiated.
  recv,
};

struct Signature {
  Kind kind = Kind::barrier;
  DataType type = DataType::uint8;
  Shape shape{0};  ///< This is one row's shape if ranks may differ in their number of rows.
  Reduction reduction = Reduction::sum;
  int root = 0;
  Memory memory = Memory::host;
  double prescale = 1;
  double postscale = 1;
  std::vector<Shape> further_shapes{};  ///< The shapes of a group's other tensors.
  Compression compression = Compression::none;
  Algorithm algorithm = Algorithm::direct;

  /// The size of all the operation's tensors together.
  std::size_t bytes() const;
  bool has_root() const {
    return kind == Kind::broadcast || kind == Kind::reduce || kind == Kind::gather ||
           kind == Kind::scatter;
  }
  bool is_point_to_point() const { return kind == Kind::send || kind == Kind::recv; }
  /// Whether the operation needs data or state that a joined rank's stand-in does not have.
  bool needs_every_rank() const {
    return kind == Kind::alltoall || kind == Kind::declaration || kind == Kind::bucket_scatter ||
           kind == Kind::bucket_gather || compression == Compression::powersgd;
  }
  bool travels_in_own_16_bits() const {
    return (type == DataType::float16 && compression == Compression::float16) ||
           (type == DataType::bfloat16 && compression == Compression::bfloat16);
  }
  /// Whether the reduction works tensor by tensor, so that tensors may be neither split nor fused.
  bool needs_whole_tensors() const {
    return reduction == Reduction::adasum || compression == Compression::powersgd;
  }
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

/// Names an operation in a message: `allreduce "fc1.weight"`, or `unnamed barrier`.
std::string describe(const std::string& name, Kind kind);
inline std::string describe(const Request& request) {
  return describe(request.name, request.signature.kind);
}

/// The ranks that made a request with one signature.
struct Variant {
  Signature signature;
  RankSet ranks;
};

/// The error for requests of one name that are not all equal.
std::string describe_mismatch(const std::string& name, const std::vector<Variant>& variants,
                              const std::vector<std::string>& hosts);

/// The error for the first difference between the ranks' lists of gradients, or empty if none. Each
/// value of `lists` is an encoded vector of requests.
std::string describe_declaration_mismatch(const RankGroups& lists,
                                          const std::vector<std::string>& hosts);

/// No caller can take this name, since names with a null character are refused.
inline const std::string join_name(1, '\0');

}  // namespace roundel::protocol
