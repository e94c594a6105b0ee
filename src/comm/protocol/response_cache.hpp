// The response cache holds the requests that all ranks have agreed on before. Each has a slot,
// whose number is its bit in a round, so a cached request is negotiated without being sent.
//
// Every rank makes the same calls in the same order, so the caches stay equal. One name may hold
// several slots, which keeps a tensor that alternates between shapes on the fast path.
#pragma once

#include <optional>
#include <unordered_map>
#include <utility>
#include <vector>

#include "comm/protocol/request.hpp"

namespace roundel::protocol {

class ResponseCache {
 public:
  explicit ResponseCache(std::size_t capacity) : capacity_(capacity) {}

  std::size_t size() const { return slots_.size(); }
  void mark_used(std::size_t slot) { slots_[slot].recently_used = true; }

  std::optional<std::size_t> find(const Request& request) const {
    const auto found = index_.find(request);
    return found == index_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Gives a slot to a request that has none. A full cache evicts by the clock algorithm.
  std::size_t insert(const Request& request) {
    std::size_t slot = slots_.size();
    if (slot < capacity_) {
      slots_.emplace_back();
    } else {
      do {
        slot = std::exchange(next_victim_, (next_victim_ + 1) % capacity_);
      } while (std::exchange(slots_[slot].recently_used, false));
      index_.erase(index_.find(*slots_[slot].request));
    }
    slots_[slot] = {&index_.emplace(request, slot).first->first, false};
    return slot;
  }

 private:
  struct Slot {
    const Request* request;  ///< Points to the key in `index_`.
    bool recently_used;
  };

  std::size_t capacity_;
  std::size_t next_victim_ = 0;
  std::vector<Slot> slots_;
  std::unordered_map<Request, std::size_t, RequestHash> index_;
};

}  // namespace roundel::protocol
