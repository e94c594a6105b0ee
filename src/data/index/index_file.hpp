// An index is one file of named tables, which holds what a pass over a data set has found. Its
// tables are mapped read-only, so the ranks of a node share one copy of them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "data/formats/files.hpp"
#include "roundel/train/shared_array.hpp"

namespace roundel::data {

/// Puts its length before each string.
std::string pack_strings(const std::vector<std::string>& strings);
/// Throws DamagedIndex, naming `source`, if pack_strings() cannot have made these bytes.
std::vector<std::string> unpack_strings(std::string_view bytes, const std::string& source);

/// Returns the name that starts at `start` in a table of names that each end in a zero.
std::string_view name_at(const SharedArray<char>& names, std::uint64_t start);

/// Makes labels for samples that have none. They take no memory.
SharedArray<std::int32_t> zero_labels(std::size_t count);

class DamagedIndex : public InputError {
 public:
  using InputError::InputError;
};

/// An index cannot be written in some place, though it may be in another.
class StoreError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// An entry of an index's directory.
struct IndexTable {
  char name[16];
  std::uint64_t offset;
  std::uint64_t bytes;
};

/// Writes tables one after another. It starts in the table "payload", which lies at the start of
/// the file. Failures are StoreErrors.
class IndexWriter {
 public:
  /// The file must outlive the writer.
  IndexWriter(const Descriptor& file, std::string path, std::uint64_t max_bytes);

  /// Adds to the current table.
  void append(std::string_view bytes);
  void append_values(const auto& values) {
    static_assert(std::is_trivially_copyable_v<std::remove_reference_t<decltype(values[0])>>);
    append({reinterpret_cast<const char*>(values.data()), values.size() * sizeof values[0]});
  }
  /// Returns the size of the file so far.
  std::uint64_t size() const { return written_ + unwritten_.size(); }

  /// Each of these writes a whole table. A name has at most 15 characters.
  void add(std::string_view name, const auto& values) {
    begin(name);
    append_values(values);
  }
  void add_value(std::string_view name, const auto& value) { add(name, std::span(&value, 1)); }
  void add_strings(std::string_view name, const std::vector<std::string>& strings) {
    add(name, pack_strings(strings));
  }

  /// Writes the directory and the checksum.
  void finish();
  /// Takes the place of finish() if the bytes appended were those of a whole index.
  void flush();

 private:
  void begin(std::string_view name);
  void end_table();
  void write(std::string_view bytes);

  const Descriptor& file_;
  std::string path_;
  std::uint64_t max_bytes_;
  std::vector<IndexTable> tables_;
  std::string unwritten_;
  std::uint64_t written_ = 0;
  std::uint32_t checksum_ = 0;
};

/// Failures are DamagedIndex or SystemError. What it returns may outlive it.
class Index {
 public:
  /// Reads only the directory.
  explicit Index(std::shared_ptr<const InputFile> file);

  /// Reads the whole file, and compares it with its checksum.
  void verify() const;
  std::uint32_t checksum() const { return checksum_; }
  const std::shared_ptr<const InputFile>& file() const { return file_; }

  /// Maps a table.
  template <class Value>
  SharedArray<Value> array(std::string_view name) const {
    const IndexTable& table = find(name, sizeof(Value));
    if (table.bytes == 0) return {};
    const std::shared_ptr<const void> start = map(table);
    return {static_cast<const Value*>(start.get()), table.bytes / sizeof(Value), start};
  }
  /// These copy a small one.
  template <class Value>
  Value value(std::string_view name) const {
    Value result{};
    read_value(name, &result, sizeof result);
    return result;
  }
  std::string text(std::string_view name) const;
  std::vector<std::string> strings(std::string_view name) const {
    return unpack_strings(text(name), file_->path());
  }

 private:
  const IndexTable& find(std::string_view name, std::size_t item_bytes) const;
  std::shared_ptr<const void> map(const IndexTable& table) const;
  void read_value(std::string_view name, void* target, std::size_t bytes) const;

  std::shared_ptr<const InputFile> file_;
  std::vector<IndexTable> tables_;
  std::uint32_t checksum_ = 0;
};

}  // namespace roundel::data
