#include "data/language/tokenized_sources.hpp"

#include <fmt/core.h>

#include <limits>

#include "data/index/index_session.hpp"
#include "data/language/documents.hpp"

namespace roundel::data {
namespace {

std::string describe_recipe(const CorpusOptions& options, const BpeTokenizer& tokenizer) {
  std::string recipe = fmt::format("{} {}", options.vocab_size, options.encoding.value_or(""));
  for (const auto& [name, contents] : tokenizer.files()) {
    recipe += fmt::format(" {} {:x}", name, std::hash<std::string>()(contents));
  }
  return recipe;
}

/// Every kind of source has its largest token and its notes in the index.
Index open_token_index(TokenizedSources& result, const std::string& recipe,
                       const BuildIndex& build) {
  Index index = open_index({result.sources.name, result.sources.files, recipe}, build);
  result.largest_token = index.value<std::int32_t>("largest");
  for (std::string& note : index.strings("notes")) result.sources.notes.push_back(std::move(note));
  return index;
}

void store_summary(IndexWriter& writer, std::int32_t largest_token,
                   const std::vector<std::string>& notes) {
  writer.add_value("largest", largest_token);
  writer.add_strings("notes", notes);
}

void open_token_sources(const CorpusOptions& options, TokenizedSources& result) {
  const std::vector<std::string>& paths = result.sources.files;
  const auto scan = [&](IndexWriter& writer) {
    const TokenStream stream = open_token_files(paths, options.vocab_size);
    store_summary(writer, stream.scan(), {});
    writer.add("shards", stream.files().states());
    writer.add("layouts", stream.layouts());
  };
  const Index index = open_token_index(result, fmt::format("tokens {}", options.vocab_size), scan);
  result.stream.emplace(
      std::make_shared<const ShardFiles>(paths, index.array<ShardState>("shards")),
      index.array<TokenLayout>("layouts").as_vector(), options.vocab_size);
  result.stream->files().note_closed_shards(result.sources.notes);
}

void open_text_sources(const CorpusOptions& options, TokenizedSources& result) {
  const BpeTokenizer& tokenizer = options.tokenizer();
  const int width = token_width(tokenizer.size());
  const auto write = [&](IndexWriter& writer) {
    const DocumentTotals totals =
        encode_documents(result.sources.files, options.encoding, tokenizer, options.vocab_size,
                         [&](auto tokens) { append_tokens(writer, tokens, width); });
    store_summary(writer, totals.largest_token, totals.notes);
    writer.add_value("layout", TokenLayout{0, width, totals.tokens});
  };
  const Index index =
      open_token_index(result, "text " + describe_recipe(options, tokenizer), write);
  result.stream.emplace(std::make_shared<const ShardFiles>(index.file()),
                        std::vector{index.value<TokenLayout>("layout")}, options.vocab_size);
}

void open_chat_sources(const CorpusOptions& options, std::int64_t limit, TokenizedSources& result) {
  const BpeTokenizer& tokenizer = options.tokenizer();
  const auto write = [&](IndexWriter& writer) {
    const ChatTotals totals = encode_chats(result.sources, options.encoding, limit, tokenizer,
                                           options.vocab_size, writer);
    store_summary(writer, totals.largest_token, totals.notes);
    writer.add("chats", totals.chats);
  };
  const Index index = open_token_index(
      result, fmt::format("chats {} {}", limit, describe_recipe(options, tokenizer)), write);
  result.chat_file = index.file();
  result.chats = index.array<StoredChat>("chats");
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
