#include "data/language/token_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/counts.hpp"
#include "data/bpe/bpe_model.hpp"
#include "data/language/sources.hpp"

namespace roundel::data {
namespace {

struct LlmcHeader {
  std::int32_t magic = 0;
  std::int32_t version = 0;
  std::int32_t count = 0;
  std::array<std::int32_t, 253> unused{};
};
constexpr LlmcHeader llmc_16_bits{20240520, 1};
constexpr LlmcHeader llmc_32_bits{20240801, 7};

TokenLayout llmc_layout(const InputFile& file, const LlmcHeader& header) {
  const bool is_wide = header.magic == llmc_32_bits.magic;
  const int version = (is_wide ? llmc_32_bits : llmc_16_bits).version;
  if (file.size() < sizeof header) {
    throw InputError(file.path(), fmt::format("is truncated: it ends at byte {}, inside llm.c's "
                                              "header of 1,024 bytes",
                                              file.size()));
  }
  if (header.version != version) {
    throw InputError(file.path(), fmt::format("has version {} in llm.c's header, instead of {}",
                                              header.version, version));
  }
  const TokenLayout layout{sizeof header, is_wide ? 4 : 2, header.count};
  const std::int64_t expected = std::int64_t{sizeof header} + layout.count * layout.width;
  const auto size = static_cast<std::int64_t>(file.size());
  if (size == expected) return layout;
  throw InputError(file.path(),
                   fmt::format("is {}: its header counts {}, which end at byte {}, but the file "
                               "ends at byte {}",
                               size < expected ? "truncated" : "too long",
                               counted(layout.count, "token"), grouped(expected), grouped(size)));
}

/// Any bytes would pass for nanoGPT's tokens, so the likely mistakes are recognized.
TokenLayout headerless_layout(const InputFile& file, const std::string& head) {
  refuse_foreign_file(file);
  const auto is_text = [](char byte) {
    return (byte >= ' ' && byte <= '~') || byte == '\n' || byte == '\r' || byte == '\t';
  };
  if (head.size() >= 64 && std::ranges::all_of(head, is_text)) {
    throw InputError(file.path(), "holds text, not tokens. Give it a name that ends in .txt");
  }
  bool looks_wide = head.size() >= 256;
  bool has_large_token = false;
  for (std::size_t at = 0; at + 4 <= head.size(); at += 4) {
    std::array<std::uint16_t, 2> halves{};
    std::memcpy(halves.data(), &head[at], 4);
    looks_wide = looks_wide && halves[1] < 4;
    has_large_token = has_large_token || halves[0] >= 16;
  }
  if (looks_wide && has_large_token) {
    throw InputError(file.path(),
                     "seems to hold tokens of 32 or 64 bits, but a file without llm.c's header "
                     "must hold uint16");
  }
  if (file.size() % 2 != 0) {
    throw InputError(file.path(), fmt::format("is truncated, or is not a token file: it ends at "
                                              "byte {}, in the middle of a 16-bit token",
                                              file.size()));
  }
  return {0, 2, static_cast<std::int64_t>(file.size() / 2)};
}

TokenLayout layout_of(const InputFile& file) {
  if (file.size() == 0) throw InputError(file.path(), "is empty");
  LlmcHeader header;
  const std::string head = file.read_up_to(0, sizeof header);
  std::memcpy(static_cast<void*>(&header), head.data(), head.size());
  if (header.magic == llmc_16_bits.magic || header.magic == llmc_32_bits.magic) {
    return llmc_layout(file, header);
  }
  // llm.c's other files also start with a date and a small version.
  if (header.magic / 10000 == 2024 && header.version >= 0 && header.version < 16) {
    throw InputError(
        file.path(),
        fmt::format("starts with {}, as llm.c's models, tokenizers and multiple-choice "
                    "sets do. It is not a token file",
                    header.magic));
  }
  return headerless_layout(file, head);
}

}  // namespace

TokenStream::TokenStream(std::shared_ptr<const ShardFiles> files, std::vector<TokenLayout> layouts,
                         int vocab_size)
    : files_(std::move(files)),
      layouts_(std::move(layouts)),
      vocab_size_(vocab_size > 0 ? vocab_size : max_token_id + 1) {
  for (const TokenLayout& layout : layouts_) starts_.push_back(starts_.back() + layout.count);
}

void TokenStream::read(std::int64_t first, std::span<std::int32_t> tokens) const {
  while (!tokens.empty()) {
    const auto shard =
        static_cast<std::uint32_t>(std::ranges::upper_bound(starts_, first) - starts_.begin() - 1);
    const TokenLayout& layout = layouts_.at(shard);
    const std::int64_t start = first - starts_[shard];
    const std::int64_t count = std::min<std::int64_t>(std::ssize(tokens), layout.count - start);
    const std::uint64_t offset = layout.offset + start * layout.width;
    files_->open(shard)->read(offset, tokens.data(), count * layout.width);
    // Widening from the back needs no second buffer.
    for (std::int64_t index = count - 1; layout.width == 2 && index >= 0; --index) {
      std::uint16_t token = 0;
      std::memcpy(&token, reinterpret_cast<const char*>(tokens.data()) + 2 * index, 2);
      tokens[index] = token;
    }
    for (std::int64_t index = 0; index < count; ++index) {
      if (tokens[index] >= 0 && tokens[index] < vocab_size_) continue;
      throw InputError(
          files_->path(shard),
          fmt::format("token {}, at byte {}, is {}, which is outside the vocabulary of {}. Was the "
                      "file made with another model's tokenizer?",
                      start + index, offset + index * layout.width,
                      static_cast<std::uint32_t>(tokens[index]), vocab_size_));
    }
    first += count;
    tokens = tokens.subspan(count);
  }
}

std::int32_t TokenStream::scan() const {
  constexpr std::int64_t block = 1 << 18;
  std::int32_t largest = 0;
  std::vector<std::int32_t> tokens;
  for (std::int64_t first = 0; first < size(); first += block) {
    tokens.resize(std::min(block, size() - first));
    read(first, tokens);
    largest = std::max(largest, std::ranges::max(tokens));
  }
  return largest;
}

TokenStream open_token_files(const std::vector<std::string>& paths, int vocab_size) {
  auto files = std::make_shared<const ShardFiles>(paths);
  std::vector<TokenLayout> layouts;
  layouts.reserve(files->count());
  for (std::uint32_t shard = 0; shard < files->count(); ++shard) {
    layouts.push_back(layout_of(*files->open(shard)));
  }
  return {std::move(files), std::move(layouts), vocab_size};
}

TokenFileWriter::TokenFileWriter(const std::string& path, int vocabulary_size)
    : path_(path), file_(path), width_(token_width(vocabulary_size)) {
  file_.append(std::string(sizeof(LlmcHeader), '\0'));
}

void TokenFileWriter::add(std::span<const std::int32_t> tokens) {
  count_ += std::ssize(tokens);
  if (count_ > INT32_MAX) {
    throw InputError(path_,
                     "would hold more than 2,147,483,647 tokens, the limit of llm.c's format. "
                     "Write several files, each from a part of the text");
  }
  append_tokens(file_, tokens, width_);
}

void TokenFileWriter::finish() {
  LlmcHeader header = width_ == 4 ? llmc_32_bits : llmc_16_bits;
  header.count = static_cast<std::int32_t>(count_);
  file_.overwrite(0, {reinterpret_cast<const char*>(&header), sizeof header});
  file_.commit();
}

}  // namespace roundel::data
