#include "data/formats/gzip.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <new>

namespace roundel::data {

GzipReader::GzipReader(const InputFile& file) : file_(file), is_gzipped_(starts_member(0)) {
  constexpr int gzip_only = 16;
  if (is_gzipped_ && inflateInit2(&stream_, MAX_WBITS + gzip_only) != Z_OK) throw std::bad_alloc();
}

std::size_t GzipReader::read(void* target, std::size_t bytes) {
  if (!is_gzipped_) {
    bytes = std::min<std::uint64_t>(bytes, file_.size() - position_);
    blocks_.read(position_, target, bytes);
    position_ += bytes;
    return bytes;
  }
  stream_.next_out = static_cast<Bytef*>(target);
  stream_.avail_out = static_cast<uInt>(bytes);
  while (stream_.avail_out > 0 && !ended_) {
    if (stream_.avail_in == 0) refill();
    const int code = inflate(&stream_, Z_NO_FLUSH);
    const std::uint64_t consumed = fetched_ - stream_.avail_in;
    if (code == Z_STREAM_END) {
      // Like gunzip, read on if another member follows, and ignore any padding.
      ended_ = !starts_member(consumed);
      inflateReset(&stream_);
    } else if (code == Z_MEM_ERROR) {
      throw std::bad_alloc();
    } else if (code != Z_OK) {
      throw InputError(file_.path(),
                       fmt::format("{} near byte {}",
                                   code == Z_BUF_ERROR ? "is truncated: its gzip data ends early,"
                                                       : "its gzip data is corrupt",
                                   consumed));
    }
  }
  bytes -= stream_.avail_out;
  position_ += bytes;
  return bytes;
}

void GzipReader::skip_to(std::uint64_t offset) {
  if (!is_gzipped_) {
    position_ = std::min(offset, file_.size());
    return;
  }
  std::array<char, 16 << 10> skipped;
  while (position_ < offset && !ended_) {
    read(skipped.data(), std::min<std::uint64_t>(skipped.size(), offset - position_));
  }
}

bool GzipReader::starts_member(std::uint64_t offset) const {
  return file_.read_up_to(offset, 2) == "\x1F\x8B";
}

void GzipReader::refill() {
  input_.resize(std::min<std::uint64_t>(1 << 20, file_.size() - fetched_));
  file_.read(fetched_, input_.data(), input_.size());
  fetched_ += input_.size();
  stream_.next_in = input_.data();
  stream_.avail_in = static_cast<uInt>(input_.size());
}

}  // namespace roundel::data
