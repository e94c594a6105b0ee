// The requests that all ranks have agreed on before. A slot's number is its bit in a round.
//
// Every rank applies the same calls in the same order, so all tables are equal without being sent.
// One name may hold several slots, so a tensor that alternates between shapes stays on the fast
// path. When the table is full, a slot that has not run lately is reused.
#pragma once

#include <cstddef>
#include <optional>
#include <unordered_map>
#include <vector>

#include "comm/protocol/request.hpp"

namespace roundel::protocol {

class SlotTable {
 public:
  explicit SlotTable(std::size_t capacity) : capacity_(capacity) {}

  std::size_t size() const { return slots_.size(); }
  std::optional<std::size_t> find(const Request& request) const;
  /// Gives a slot to a request that has none. The slot may have been another request's.
  std::size_t insert(const Request& request);
  void mark_used(std::size_t slot) { slots_[slot].used_lately = true; }

 private:
  struct Slot {
    const Request* request;  ///< The key in `index_`.
    bool used_lately;
  };

  std::size_t capacity_;
  std::size_t next_victim_ = 0;
  std::vector<Slot> slots_;
  std::unordered_map<Request, std::size_t, RequestHash> index_;
};

}  // namespace roundel::protocol
