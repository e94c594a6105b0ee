// MXNet's RecordIO container and its .idx file, whatever the records hold.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/files.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {

inline constexpr std::string_view record_magic = "\x0A\x23\xD7\xCE";

/// What MXNet puts before an image. With a `label_count`, that many labels follow in its place.
struct ImageRecordHeader {
  std::uint32_t label_count;
  float label;
  std::uint64_t id;
  std::uint64_t second_id;
};

struct Record {
  Bytes payload;            ///< As much as was asked for.
  std::uint64_t bytes = 0;  ///< Of the whole payload.
  std::uint64_t end = 0;    ///< Where the next record starts.
};

/// Joins the parts of the record at `offset`, keeping the first `wanted` bytes. Throws InputError.
Record read_record(const InputFile& file, std::uint64_t offset, std::uint64_t wanted);

/// A record as it is stored, split wherever the payload holds the magic number.
std::string frame_record(std::string_view payload);

/// The offsets that an .idx file lists, in its order. Throws InputError.
std::vector<std::uint64_t> read_record_index(const std::string& path, const InputFile& records);

}  // namespace roundel::data
