// Writes labelled images as NAME.rec, NAME.idx and NAME.classes, which MXNet reads too.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/formats/files.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {

/// No file appears or changes before finish(). Failures are SystemErrors or std::system_errors.
class RecordWriter {
 public:
  /// `path` ends in .rec.
  explicit RecordWriter(std::string path);
  RecordWriter(const RecordWriter&) = delete;
  RecordWriter& operator=(const RecordWriter&) = delete;
  ~RecordWriter();

  /// The three files that go by that name.
  static std::vector<std::string> files_of(const std::string& path);

  std::int64_t count() const { return count_; }
  std::uint64_t bytes() const { return bytes_; }

  void add(std::int32_t label, ByteView image);
  void finish(const std::vector<std::string>& class_names);

 private:
  void flush();

  std::string path_;
  std::string partial_path_;
  Descriptor partial_;
  std::string unwritten_;
  std::string index_;
  std::int64_t count_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace roundel::data
