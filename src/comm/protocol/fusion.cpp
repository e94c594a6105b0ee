#include "comm/protocol/fusion.hpp"

#include <algorithm>

namespace roundel::protocol {
namespace {

bool can_share_transfer(const Signature& a, const Signature& b) {
  if (a.kind != b.kind || a.memory != b.memory) return false;
  if (a.kind == Kind::broadcast) return a.root == b.root;
  if (a.reduction == Reduction::adasum) return false;  // Its rounding would depend on timing.
  return a.kind == Kind::allreduce && a.type == b.type && a.reduction == b.reduction &&
         a.prescale == b.prescale && a.postscale == b.postscale && a.compression == b.compression;
}

}  // namespace

std::vector<std::vector<std::size_t>> fuse(std::span<const Signature* const> ready,
                                           std::size_t threshold) {
  struct Filling {
    const Signature* like;
    std::size_t transfer;
    std::size_t bytes;
  };
  std::vector<std::vector<std::size_t>> transfers;
  std::vector<Filling> fillings;
  for (std::size_t position = 0; position < ready.size(); ++position) {
    const Signature& signature = *ready[position];
    const std::size_t bytes = signature.bytes();
    if (bytes >= threshold || !can_share_transfer(signature, signature)) {
      transfers.push_back({position});
      continue;
    }
    const auto filling = std::find_if(fillings.begin(), fillings.end(), [&](const Filling& other) {
      return can_share_transfer(*other.like, signature);
    });
    if (filling != fillings.end() && filling->bytes + bytes <= threshold) {
      filling->bytes += bytes;
      transfers[filling->transfer].push_back(position);
      continue;
    }
    if (filling != fillings.end()) fillings.erase(filling);
    fillings.push_back({&signature, transfers.size(), bytes});
    transfers.push_back({position});
  }
  return transfers;
}

}  // namespace roundel::protocol
