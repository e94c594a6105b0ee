// A read-only array whose copies share its values.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

namespace roundel::data {

/// The values lie in a vector of its own, or in memory that something else owns, such as a mapped
/// file that the ranks of a node share. Any thread may call its const methods.
template <class Value>
class SharedArray {
 public:
  using value_type = Value;
  using const_iterator = const Value*;
  using iterator = const_iterator;

  SharedArray() : SharedArray(std::vector<Value>()) {}
  SharedArray(std::vector<Value> values) : storage_(std::make_shared<Storage>()) {
    storage_->vector = std::move(values);
    data_ = storage_->vector.data();
    size_ = storage_->vector.size();
  }
  /// `owner` is not null, and keeps the values alive.
  SharedArray(const Value* values, std::size_t count, std::shared_ptr<const void> owner)
      : storage_(std::make_shared<Storage>()), data_(values), size_(count) {
    storage_->owner = std::move(owner);
  }

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  const Value* data() const { return data_; }
  const Value* begin() const { return data(); }
  const Value* end() const { return data() + size(); }
  const Value& operator[](std::size_t index) const { return data_[index]; }

  SharedArray part(std::size_t first, std::size_t count) const {
    return {data_ + first, count, storage_};
  }

  /// The first call copies the values, unless they lie in a vector already.
  const std::vector<Value>& as_vector() const {
    if (storage_->owner) {
      std::call_once(storage_->copied, [this] { storage_->vector.assign(begin(), end()); });
    }
    return storage_->vector;
  }

  friend bool operator==(const SharedArray& left, const SharedArray& right) {
    return std::equal(left.begin(), left.end(), right.begin(), right.end());
  }

 private:
  struct Storage {
    std::vector<Value> vector;
    std::shared_ptr<const void> owner;
    std::once_flag copied;
  };

  std::shared_ptr<Storage> storage_;
  const Value* data_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace roundel::data
