#include "data/language/tokenized_sources.hpp"

#include <fmt/core.h>

#include <limits>

#include "data/language/documents.hpp"
#include "data/language/token_cache.hpp"

namespace roundel::data {
namespace {

/// Every rank checks this many tokens for itself, so small files need no cache.
constexpr std::int64_t max_tokens_scanned_by_all = 1 << 24;

std::string describe_recipe(const CorpusOptions& options, const BpeTokenizer& tokenizer) {
  std::string recipe = fmt::format("{} {}", options.vocab_size, options.encoding.value_or(""));
  for (const auto& [name, contents] : tokenizer.files()) {
    recipe += fmt::format(" {} {:x}", name, std::hash<std::string>()(contents));
  }
  return recipe;
}

void read_summary(const nlohmann::json& summary, TokenizedSources& result) {
  summary.at("largest").get_to(result.largest_token);
  for (const auto& note : summary.at("notes")) {
    result.sources.notes.push_back(note.get<std::string>());
  }
}

void open_token_sources(const CorpusOptions& options, TokenizedSources& result) {
  const TokenStream& stream =
      result.stream.emplace(open_token_files(result.sources.files, options.vocab_size));
  const auto scan = [&](PartialFile&) { return nlohmann::json(stream.scan()); };
  result.largest_token =
      stream.size() <= max_tokens_scanned_by_all
          ? stream.scan()
          : open_cache_entry(result.sources.files, fmt::format("scan {}", options.vocab_size), scan)
                .summary.get<std::int32_t>();
}

void open_text_sources(const CorpusOptions& options, TokenizedSources& result) {
  const BpeTokenizer& tokenizer = options.tokenizer();
  const int width = token_width(tokenizer.size());
  const auto write = [&](PartialFile& file) -> nlohmann::json {
    const DocumentTotals totals =
        encode_documents(result.sources.files, options.encoding, tokenizer, options.vocab_size,
                         [&](auto tokens) { append_tokens(file, tokens, width); });
    return {{"tokens", totals.tokens}, {"largest", totals.largest_token}, {"notes", totals.notes}};
  };
  const CacheEntry entry =
      open_cache_entry(result.sources.files, "text " + describe_recipe(options, tokenizer), write);
  read_summary(entry.summary, result);
  const TokenLayout layout{0, width, entry.summary.at("tokens").get<std::int64_t>()};
  result.stream.emplace(entry.file, std::vector{layout}, options.vocab_size);
}

void open_chat_sources(const CorpusOptions& options, std::int64_t limit, TokenizedSources& result) {
  const BpeTokenizer& tokenizer = options.tokenizer();
  const auto write = [&](PartialFile& file) -> nlohmann::json {
    const ChatTotals totals =
        encode_chats(result.sources, options.encoding, limit, tokenizer, options.vocab_size, file);
    const std::uint64_t index_offset = file.size();
    file.append_values(std::span(totals.chats));
    return {{"index", index_offset},
            {"chats", totals.chats.size()},
            {"largest", totals.largest_token},
            {"notes", totals.notes}};
  };
  const CacheEntry entry = open_cache_entry(
      result.sources.files, fmt::format("chats {} {}", limit, describe_recipe(options, tokenizer)),
      write);
  read_summary(entry.summary, result);
  result.chat_file = entry.file;
  result.chats.resize(entry.summary.at("chats").get<std::size_t>());
  entry.file->open(0)->read(entry.summary.at("index").get<std::uint64_t>(), result.chats.data(),
                            std::span(result.chats).size_bytes());
}

}  // namespace

TokenizedSources tokenize_sources(const CorpusOptions& options, Split split,
                                  std::vector<std::string>& notes) {
  using Kind = CorpusSources::Kind;
  const bool is_training = split == Split::training;
  TokenizedSources result{find_corpus_sources(
      is_training ? options.path : options.validation_path.value(), split, options.encoding)};
  const Kind kind = result.sources.kind;
  if (kind == Kind::tokens) {
    open_token_sources(options, result);
  } else if (kind != Kind::synthetic && !options.tokenizer) {
    throw InputError(result.sources.name, "holds text, but the model has no tokenizer");
  } else if (kind == Kind::text) {
    open_text_sources(options, result);
  } else if (kind != Kind::synthetic) {
    constexpr std::int64_t all = std::numeric_limits<std::int64_t>::max();
    const std::int64_t limit = is_training ? options.max_conversations.value_or(all) : all;
    const std::string& last = result.sources.files.back();
    try {
      open_chat_sources(options, limit, result);
    } catch (const InputError& error) {
      // Plain text with another ending, such as .md, also ends up here.
      if (kind == Kind::chats || is_cornell_index(last) || has_extension(last, ".tsv")) throw;
      throw InputError(result.sources.name,
                       fmt::format("is read as dialogues, because its name does not end in .txt, "
                                   ".jsonl or .bin. {}",
                                   error.what()));
    }
  }
  for (const std::string& note : result.sources.notes) notes.push_back(note);
  return result;
}

}  // namespace roundel::data
