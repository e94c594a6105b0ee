// libarchive gets one block at a time and skips all contents, so each member's offset is known for
// random access later. The blocks come from a BlockReader, which passes over large images.
#include "data/formats/tar.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <new>

#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

bool is_zero(std::string_view bytes) { return bytes.find_first_not_of('\0') == bytes.npos; }

}  // namespace

TarReader::TarReader(const InputFile& file)
    : file_(file), stream_(file), archive_(archive_read_new(), archive_read_free) {
  if (!archive_) throw std::bad_alloc();
  const auto read = [](archive*, void* self, const void** block) -> la_ssize_t {
    auto& reader = *static_cast<TarReader*>(self);
    *block = reader.block_.data();
    try {
      return static_cast<la_ssize_t>(reader.read_block());
    } catch (...) {
      reader.callback_error_ = std::current_exception();  // It must not unwind through C.
      return ARCHIVE_FATAL;
    }
  };
  const auto skip = [](archive*, void* self, la_int64_t bytes) {
    static_cast<TarReader*>(self)->position_ += bytes;
    return bytes;
  };
  archive_read_support_format_tar(archive_.get());
  archive_read_set_options(archive_.get(), "read_concatenated_archives");
  if (archive_read_open2(archive_.get(), this, nullptr, read, skip, nullptr) != ARCHIVE_OK) {
    if (callback_error_) std::rethrow_exception(callback_error_);
    throw InputError(file_.path(), "is not a tar archive, plain or gzipped");
  }
}

std::optional<TarMember> TarReader::next() {
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (callback_error_) std::rethrow_exception(callback_error_);
    if (status == ARCHIVE_EOF) return std::nullopt;
    if (status == ARCHIVE_RETRY) fail("is damaged: its checksum is wrong");
    // A name that the locale cannot spell draws a warning, but keeps its bytes.
    if (status != ARCHIVE_OK &&
        (status != ARCHIVE_WARN || archive_errno(archive_.get()) != EILSEQ)) {
      const char* cause = archive_error_string(archive_.get());
      fail(
          fmt::format("has damaged pax or GNU entries ({})", cause != nullptr ? cause : "unknown"));
    }
    const char* name = archive_entry_pathname(entry);
    last_name_ = name != nullptr ? name : "";
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry) != nullptr ||
        archive_entry_sparse_count(entry) > 0) {
      continue;
    }
    TarMember member{last_name_, position_, static_cast<std::uint64_t>(archive_entry_size(entry))};
    if (!is_gzipped() && member.offset + member.bytes > file_.size()) {
      fail(fmt::format("claims {} bytes for {}, but the file is truncated after {} of them",
                       member.bytes, quoted_excerpt(member.name), file_.size() - member.offset));
    }
    return member;
  }
}

std::string TarReader::contents(const TarMember& member) {
  // Read in steps, so that memory grows with what is there and not with what the header claims.
  std::string bytes;
  while (bytes.size() < member.bytes) {
    const std::size_t done = bytes.size();
    bytes.resize(std::min<std::uint64_t>(member.bytes, done + (1 << 20)));
    if (stream_.read(&bytes[done], bytes.size() - done) < bytes.size() - done) {
      fail(fmt::format("claims {} bytes for {}, but the file is truncated before their end",
                       member.bytes, quoted_excerpt(member.name)));
    }
  }
  return bytes;
}

// libarchive accepts an archive that stops between two members. That is a truncated download as
// often as not, so the file may end only after a block of zeros.
std::size_t TarReader::read_block() {
  const bool may_end = position_ > 0 && is_zero({block_.data(), block_.size()});
  stream_.skip_to(position_);
  const std::size_t count = stream_.read(block_.data(), block_.size());
  if (count < block_.size()) {
    if (may_end && is_zero({block_.data(), count})) return 0;
    throw InputError(file_.path(),
                     position_ == 0
                         ? "is too short to be a tar archive"
                         : fmt::format("is truncated: it ends before byte {}, in or after {}",
                                       position_ + block_.size(), quoted_excerpt(last_name_)));
  }
  header_offset_ = position_;
  position_ += count;
  check_size_field();
  return count;
}

// libarchive takes a size that is not a number for 0, which would drop the member in silence.
void TarReader::check_size_field() const {
  const std::string_view block(block_.data(), block_.size());
  if (block.substr(257, 5) != "ustar") return;
  const std::string_view field = block.substr(124, 12);
  if (field[0] == '\x80') {  // GNU tar writes sizes of 8 GiB and more in base 256.
    if (!is_zero(field.substr(1, 6)))
      fail("claims a size of 1 TiB or more, which is over the limit");
    return;
  }
  const auto size = to_number<std::uint64_t>(trimmed(field.substr(0, field.find('\0'))), 8);
  if (!size) fail("is damaged: its size is not a number");
  const bool describes_next = std::string_view("xgLK").find(block[156]) != block.npos;
  if (describes_next && *size > 1 << 20) {
    fail(fmt::format("claims {} bytes, which is over the limit", *size));
  }
}

void TarReader::fail(const std::string& cause) const {
  if (callback_error_) std::rethrow_exception(callback_error_);
  throw InputError(file_.path(), fmt::format("the tar header at byte {}{} {}", header_offset_,
                                             is_gzipped() ? " of its unzipped data" : "", cause));
}

}  // namespace roundel::data
