#include "data/language/documents.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/counts.hpp"
#include "data/language/all_cores.hpp"
#include "data/language/json_lines.hpp"
#include "data/language/sources.hpp"

namespace roundel::data {
namespace {

struct EncodedPiece {
  std::vector<std::int32_t> tokens;
  std::int64_t dropped_bytes = 0;
  std::int64_t documents = 0;
};

EncodedPiece encode_piece(const TextPiece& piece, const SourceEncoder& encoder) {
  EncodedText encoded;
  std::int64_t documents = 0;
  if (is_json_lines(piece.path)) {
    for_each_json_line(piece, [&](const nlohmann::json& object, std::int64_t line) {
      encoder.encode(text_of_line(object, piece.path, line), /*adds_eos=*/true, piece.path, line,
                     /*spans_lines=*/false, encoded);
      ++documents;
      return true;
    });
  } else {
    encoder.encode(piece.text, piece.is_last, piece.path, piece.line, /*spans_lines=*/true,
                   encoded);
    documents = piece.is_last ? 1 : 0;
  }
  return {std::move(encoded.tokens), encoded.dropped_bytes, documents};
}

}  // namespace

void SourceEncoder::encode(std::string_view text, bool adds_eos, const std::string& path,
                           std::int64_t line, bool spans_lines, EncodedText& encoded) const {
  const auto place_after = [&](std::string_view before) {
    return describe_line(path, line + (spans_lines ? std::ranges::count(before, '\n') : 0));
  };
  std::vector<std::int32_t>& tokens = encoded.tokens;
  const std::size_t first = tokens.size();
  try {
    tokenizer_.encode(text, encoded);
  } catch (const UnknownCharacter& error) {
    throw InputError(place_after(text.substr(0, text.find(error.character))), error.what());
  }
  if (adds_eos && tokenizer_.eos() >= 0) tokens.push_back(tokenizer_.eos());
  for (std::size_t index = first; vocab_size_ > 0 && index < tokens.size(); ++index) {
    if (tokens[index] < vocab_size_) continue;
    std::string before;
    for (std::size_t at = first; at < index; ++at) before += tokenizer_.decode(tokens[at]);
    throw InputError(
        place_after(before),
        fmt::format("{} is token {}, which is outside the model's vocabulary of {}. "
                    "The tokenizer does not fit the model",
                    quoted_excerpt(tokenizer_.decode(tokens[index])), tokens[index], vocab_size_));
  }
}

void DroppedBytes::add(std::int64_t bytes, const std::string& path) {
  if (count == 0) first_path = path;
  count += bytes;
}

void DroppedBytes::add_note(std::vector<std::string>& notes) const {
  if (count == 0) return;
  notes.push_back(fmt::format(
      "left out {} that the tokenizer has no token for, as Hugging Face's does. The first is in {}",
      counted(count, "byte"), first_path));
}

DocumentTotals encode_documents(const std::vector<std::string>& paths, const Encoding& encoding,
                                const BpeTokenizer& tokenizer, int vocab_size,
                                const std::function<void(std::span<const std::int32_t>)>& write) {
  const SourceEncoder encoder(tokenizer, vocab_size);
  const std::size_t batch_bytes = count_all_cores() << 20;
  DocumentTotals totals;
  DroppedBytes dropped;
  std::vector<TextPiece> batch;
  std::size_t bytes = 0;
  const auto flush = [&] {
    std::vector<EncodedPiece> results(batch.size());
    run_on_all_cores(batch.size(), [&](std::size_t index) {
      results[index] = encode_piece(batch[index], encoder);
    });
    for (std::size_t index = 0; index < batch.size(); ++index) {
      const EncodedPiece& result = results[index];
      dropped.add(result.dropped_bytes, batch[index].path);
      totals.documents += result.documents;
      if (result.tokens.empty()) continue;
      totals.tokens += std::ssize(result.tokens);
      totals.largest_token = std::max(totals.largest_token, std::ranges::max(result.tokens));
      write(result.tokens);
    }
    batch.clear();
    bytes = 0;
  };
  const auto find_cut = std::bind_front(&BpeTokenizer::find_cut, &tokenizer);
  for (const std::string& path : paths) {
    TextReader reader(path, encoding);
    while (auto piece = is_json_lines(path) ? reader.next_lines() : reader.next(find_cut)) {
      bytes += piece->text.size();
      batch.push_back(std::move(*piece));
      if (bytes >= batch_bytes) flush();
    }
  }
  flush();
  dropped.add_note(totals.notes);
  return totals;
}

}  // namespace roundel::data
