#include "comm/protocol/slot_table.hpp"

#include <utility>

namespace roundel::protocol {

std::optional<std::size_t> SlotTable::find(const Request& request) const {
  const auto found = index_.find(request);
  return found == index_.end() ? std::nullopt : std::optional(found->second);
}

std::size_t SlotTable::insert(const Request& request) {
  std::size_t slot = slots_.size();
  if (slot < capacity_) {
    slots_.emplace_back();
  } else {
    do {
      slot = std::exchange(next_victim_, (next_victim_ + 1) % capacity_);
    } while (std::exchange(slots_[slot].used_lately, false));
    index_.erase(index_.find(*slots_[slot].request));
  }
  slots_[slot] = {&index_.emplace(request, slot).first->first, false};
  return slot;
}

}  // namespace roundel::protocol
