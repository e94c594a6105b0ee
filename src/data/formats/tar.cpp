// libarchive could do this, but distributions link it with libxml2 and ICU, over 30 MiB that every
// container and bundle of the trainer would have to carry for the sake of a 512-byte header.
#include "data/formats/tar.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <string_view>

#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t tar_block = 512;
constexpr std::uint64_t most_tar_name_bytes = 1 << 20;
constexpr std::uint64_t most_tar_member_bytes = std::uint64_t{1} << 40;

struct TarHeader {
  std::string_view block;

  std::string_view text(std::size_t start, std::size_t length) const {
    const std::string_view field = block.substr(start, length);
    return field.substr(0, field.find('\0'));
  }

  char type() const { return block[156]; }

  std::string name() const {
    // GNU's format keeps other things where POSIX has the folder.
    const std::string folder(text(257, 6) == "ustar" ? text(345, 155) : "");
    return folder + (folder.empty() ? "" : "/") + std::string(text(0, 100));
  }

  std::optional<std::uint64_t> size() const {
    if (block[124] != '\x80') return to_number<std::uint64_t>(trimmed(text(124, 12)), 8);
    std::uint64_t value = 0;  // GNU's form for 8 GiB and more.
    for (const char byte : block.substr(125, 11)) {
      if (value > most_tar_member_bytes) return value;
      value = value << 8 | static_cast<unsigned char>(byte);
    }
    return value;
  }

  bool is_blank() const { return block.find_first_not_of('\0') == std::string_view::npos; }

  bool has_right_checksum() const {
    const auto sum = [](std::string_view bytes) {
      return std::accumulate(bytes.begin(), bytes.end(), 0U,
                             [](unsigned total, unsigned char byte) { return total + byte; });
    };
    return to_number<std::uint64_t>(trimmed(text(148, 8)), 8) ==
           sum(block) - sum(block.substr(148, 8)) + 8 * ' ';
  }
};

/// What a GNU or pax header says about the member after it.
struct TarOverrides {
  std::optional<std::string> name;
  std::optional<std::uint64_t> size;

  /// Each entry is "LENGTH key=value\n".
  bool read_pax(std::string_view entries) {
    while (!entries.empty()) {
      const std::size_t space = entries.find(' ');
      const auto length = to_number<std::uint64_t>(entries.substr(0, space), 10);
      if (space == std::string_view::npos || !length || *length > entries.size() ||
          *length < space + 2) {
        return false;
      }
      const std::string_view entry = entries.substr(space + 1, *length - space - 2);
      if (entry.starts_with("path=")) name = entry.substr(5);
      if (entry.starts_with("size=") && !(size = to_number<std::uint64_t>(entry.substr(5), 10)))
        return false;
      entries.remove_prefix(*length);
    }
    return true;
  }
};

}  // namespace

std::optional<TarMember> TarReader::next() {
  TarOverrides overrides;
  std::string block(tar_block, '\0');
  // Blank blocks end an archive, but another may follow them, as after `cat`.
  for (bool ended = false;;) {
    const std::uint64_t at = next_header_;
    const std::size_t count = read_at(at, block.data(), tar_block);
    if (count < tar_block && ended && TarHeader{{block.data(), count}}.is_blank()) return {};
    if (count < tar_block) {
      throw InputError(file_.path(),
                       at == 0 ? "is too short to be a tar archive"
                               : fmt::format("is truncated: it ends before byte {}, in or after {}",
                                             at + tar_block, quoted_excerpt(last_name_)));
    }
    const TarHeader header{block};
    next_header_ += tar_block;
    ended = header.is_blank();
    if (ended) continue;
    if (!header.has_right_checksum()) {
      if (at == 0) throw InputError(file_.path(), "is not a tar archive, plain or gzipped");
      fail(at, "is damaged: its checksum is wrong");
    }
    const char type = header.type();
    const bool describes_next = type == 'x' || type == 'L' || type == 'K' || type == 'g';
    const auto size = overrides.size && !describes_next ? overrides.size : header.size();
    if (!size) fail(at, "is damaged: its size is not a number");
    if (*size > (describes_next ? most_tar_name_bytes : most_tar_member_bytes)) {
      fail(at, fmt::format("claims {} bytes, which is over the limit", *size));
    }
    const bool has_contents = type < '1' || type > '6';  // Links, devices and folders have none.
    TarMember member{overrides.name.value_or(header.name()), next_header_,
                     has_contents ? *size : 0};
    last_name_ = member.name;
    next_header_ += (member.bytes + tar_block - 1) / tar_block * tar_block;
    if (!is_gzipped() && next_header_ > file_.size()) {
      fail(at, fmt::format("claims {} bytes for {}, but the file is truncated after {} of them",
                           member.bytes, quoted_excerpt(member.name),
                           std::min(member.bytes, file_.size() - member.offset)));
    }
    if (type == '0' || type == '\0' || type == '7') return member;
    if (type == 'L') {
      const std::string name = contents(member);
      overrides.name = name.substr(0, name.find('\0'));
    }
    if (type == 'x' && !overrides.read_pax(contents(member))) fail(at, "has damaged pax entries");
    if (!describes_next) overrides = {};
  }
}

std::string TarReader::contents(const TarMember& member) {
  // In steps, so that memory grows with what is there and not with what is claimed.
  std::string bytes;
  while (bytes.size() < member.bytes) {
    const std::size_t done = bytes.size();
    bytes.resize(std::min<std::uint64_t>(member.bytes, done + (1 << 20)));
    if (read_at(member.offset + done, &bytes[done], bytes.size() - done) < bytes.size() - done) {
      fail(member.offset - tar_block,
           fmt::format("claims {} bytes for {}, but the file is truncated before their end",
                       member.bytes, quoted_excerpt(member.name)));
    }
  }
  return bytes;
}

std::size_t TarReader::read_at(std::uint64_t offset, char* target, std::size_t bytes) {
  stream_.skip_to(offset);
  return stream_.read(target, bytes);
}

void TarReader::fail(std::uint64_t offset, const std::string& cause) const {
  throw InputError(file_.path(), fmt::format("the tar header at byte {}{} {}", offset,
                                             is_gzipped() ? " of its unzipped data" : "", cause));
}

}  // namespace roundel::data
