// Makes a vocabulary of the characters in a corpus, as a BPE tokenizer without merges.
#include <set>

#include "data/bpe/characters.hpp"
#include "data/index/index_session.hpp"
#include "data/language/corpus.hpp"
#include "data/language/json_lines.hpp"
#include "data/language/sources.hpp"

namespace roundel::data {
namespace {

/// Returns each character of the files once.
std::string distinct_characters(const std::vector<std::string>& paths, const Encoding& encoding) {
  std::vector<bool> is_seen(0x110000);
  std::string found;
  const auto add = [&](std::string_view text) {
    while (!text.empty()) {
      const char32_t code = take_character(text);
      if (!is_seen[code]) append_utf8(found, code);
      is_seen[code] = true;
    }
  };
  for (const std::string& path : paths) {
    TextReader reader(path, encoding);
    if (!is_json_lines(path)) {
      while (const auto piece = reader.next(character_start)) add(piece->text);
      continue;
    }
    while (const auto piece = reader.next_lines()) {
      for_each_json_line(*piece, [&](const nlohmann::json& object, std::int64_t line) {
        add(text_of_line(object, path, line));
        return true;
      });
    }
  }
  return found;
}

FileContents character_files(const std::set<char32_t>& codes) {
  nlohmann::json vocabulary = nlohmann::json::object();
  int id = 0;
  for (const char32_t code : codes) {
    std::string character;
    append_utf8(character, code);
    vocabulary[character] = id++;
  }
  const nlohmann::json tokenizer = {
      {"version", "1.0"},
      {"added_tokens", nlohmann::json::array()},
      {"normalizer", nullptr},
      {"pre_tokenizer", nullptr},
      {"post_processor", nullptr},
      {"decoder", {{"type", "Fuse"}}},
      {"model", {{"type", "BPE"}, {"vocab", vocabulary}, {"merges", nlohmann::json::array()}}}};
  // Without this class, Transformers would go by the model's type and build GPT-2's tokenizer.
  const nlohmann::json config = {{"tokenizer_class", "PreTrainedTokenizerFast"},
                                 {"clean_up_tokenization_spaces", false}};
  return {{"tokenizer.json", tokenizer.dump(2) + "\n"},
          {"tokenizer_config.json", config.dump(2) + "\n"}};
}

}  // namespace

std::optional<BpeTokenizer> character_tokenizer(const CorpusOptions& options) {
  check_encoding(options.encoding);
  CorpusSources sources = find_corpus_sources(options.path, Split::training, options.encoding);
  if (sources.kind != CorpusSources::Kind::text) return std::nullopt;
  if (options.validation_path) {
    const CorpusSources more =
        find_corpus_sources(*options.validation_path, Split::validation, options.encoding);
    if (more.kind == CorpusSources::Kind::text) {
      for (const std::string& path : more.files) sources.files.push_back(path);
    }
  }
  const auto collect = [&](IndexWriter& writer) {
    writer.append(distinct_characters(sources.files, options.encoding));
  };
  const std::string recipe = "characters " + recipe_of({options.encoding});
  const std::string characters =
      open_index({options.path, sources.files, recipe}, collect).text("payload");
  if (characters.empty()) throw InputError(options.path, "holds no text");
  std::set<char32_t> codes;
  for (std::string_view rest = characters; !rest.empty();) codes.insert(take_character(rest));
  return BpeTokenizer(character_files(codes), "characters");
}

}  // namespace roundel::data
