// Encoding cuts out the added tokens, normalizes the rest, splits it into words, and merges each.
#include "data/bpe/bpe_tokenizer.hpp"

#include <fmt/core.h>

#include <optional>
#include <set>

#include "data/bpe/added_tokens.hpp"
#include "data/bpe/bpe_model.hpp"
#include "data/bpe/characters.hpp"
#include "data/bpe/json_fields.hpp"
#include "data/bpe/pre_tokenizer.hpp"
#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"

namespace roundel::data {
namespace {

constexpr std::uint64_t max_tokenizer_file_bytes = 256 << 20;

/// Returns null if there is no such file.
nlohmann::json parse_tokenizer_file(const FileContents& files, const fs::path& folder,
                                    const std::string& name) {
  const auto found = files.find(name);
  if (found == files.end()) return {};
  if (found->second.starts_with("version https://git-lfs")) {
    throw InputError(folder / name, "is only a Git LFS pointer; run `git lfs pull`");
  }
  try {
    return nlohmann::json::parse(found->second);
  } catch (const nlohmann::json::exception& error) {
    throw InputError(folder / name, "is not JSON: " + describe_json_error(error));
  }
}

bool normalizes_to_nfc(const nlohmann::json& normalizer, const std::string& path) {
  if (normalizer.is_null()) return false;
  const std::string type = json_text(normalizer, "type");
  if (type == "NFC") return true;
  if (type != "Sequence") refuse_tokenizer_feature(path, "the normalizer " + type);
  bool result = false;
  for (const nlohmann::json& step : normalizer.at("normalizers")) {
    result = normalizes_to_nfc(step, path) || result;
  }
  return result;
}

void check_token_decoder(const nlohmann::json& decoder, bool is_byte_level,
                         const std::string& path) {
  if (decoder.is_null()) return;
  const std::string type = json_text(decoder, "type");
  if (type == "Sequence") {
    for (const auto& step : decoder.at("decoders")) check_token_decoder(step, is_byte_level, path);
  } else if (type != "Fuse" && !(type == "ByteLevel" && is_byte_level)) {
    refuse_tokenizer_feature(path, "the decoder " + type);
  }
}

std::vector<std::int32_t> prefix_of(const nlohmann::json& processor, const std::string& path) {
  std::vector<std::int32_t> prefix;
  const std::string type = json_text(processor, "type");
  if (type == "Sequence") {
    for (const nlohmann::json& step : processor.at("processors")) {
      std::vector<std::int32_t> outer = prefix_of(step, path);
      for (const std::int32_t token : prefix) outer.push_back(token);
      prefix = std::move(outer);
    }
  } else if (type == "TemplateProcessing") {
    bool is_after_text = false;
    for (const nlohmann::json& item : processor.at("single")) {
      if (is_after_text) refuse_tokenizer_feature(path, "a TemplateProcessing that appends tokens");
      is_after_text = item.contains("Sequence");
      if (is_after_text) continue;
      const std::string name = json_text(item.at("SpecialToken"), "id");
      for (const nlohmann::json& id : processor.at("special_tokens").at(name).at("ids")) {
        prefix.push_back(id.get<std::int32_t>());
      }
    }
  } else if (!processor.is_null() && type != "ByteLevel") {
    refuse_tokenizer_feature(path, "the post-processor " + type);
  }
  return prefix;
}

}  // namespace

struct BpeTokenizer::Tables {
  Tables(const nlohmann::json& description, const std::string& folder_name)
      : folder(folder_name),
        path(folder / "tokenizer.json"),
        is_nfc(normalizes_to_nfc(json_field(description, "normalizer"), path)),
        pre_tokenizer(json_field(description, "pre_tokenizer"), path),
        model(description.at("model"), pre_tokenizer.is_byte_level(), path),
        prefix(prefix_of(json_field(description, "post_processor"), path)) {
    if (!pre_tokenizer.is_byte_level() && !json_field(description, "pre_tokenizer").is_null()) {
      refuse_tokenizer_feature(path, "a pre-tokenizer without ByteLevel");
    }
    check_token_decoder(json_field(description, "decoder"), pre_tokenizer.is_byte_level(), path);
    for (const nlohmann::json& token : json_field(description, "added_tokens")) {
      add_token(token, token.at("id").get<std::int64_t>());
    }
  }

  void add_token(const nlohmann::json& token, std::int64_t wide_id) {
    const std::string content = json_text(token, "content");
    if (wide_id < 0 || wide_id > max_token_id) {
      throw InputError(path, fmt::format("gives {} the id {}", quoted_excerpt(content), wide_id));
    }
    const auto id = static_cast<std::int32_t>(wide_id);
    if (!added_ids.emplace(content, id).second) return;
    added_contents[id] = content;
    const bool special = json_field_or(token, "special", false);
    if (special) special_ids.insert(id);
    const bool is_normalized = json_field_or(token, "normalized", !special);
    (is_normalized ? normalized_tokens : raw_tokens)
        .add({is_normalized && is_nfc ? to_nfc(content) : content, id,
              json_field_or(token, "lstrip", false), json_field_or(token, "rstrip", false),
              json_field_or(token, "single_word", false)});
  }

  std::int32_t find(const std::string& content) const {
    const auto added = added_ids.find(content);
    return added == added_ids.end() ? model.find(content) : added->second;
  }

  void read_config(const nlohmann::json& config) {
    const std::string config_path = folder / "tokenizer_config.json";
    if (json_field_or(config, "split_special_tokens", false)) {
      refuse_tokenizer_feature(config_path, "split_special_tokens");
    }
    if (json_field_or(config, "add_prefix_space", false) && !pre_tokenizer.adds_prefix_space()) {
      refuse_tokenizer_feature(config_path, "an add_prefix_space that tokenizer.json lacks");
    }
    for (const auto& item : json_field(config, "added_tokens_decoder").items()) {
      add_token(item.value(), to_number<std::int64_t>(item.key()).value_or(-1));
    }
    const nlohmann::json& templates = json_field(config, "chat_template");
    template_path = config_path;
    if (const auto file = files.find("chat_template.jinja"); file != files.end()) {
      template_path = folder / file->first;
      template_source = file->second;
    } else if (templates.is_string()) {
      template_source = templates.get<std::string>();
    } else {
      for (const nlohmann::json& named : templates) {
        if (json_text(named, "name") == "default") template_source = json_text(named, "template");
      }
    }
  }

  void read_special_tokens(const nlohmann::json& config, const nlohmann::json& token_map) {
    // Transformers prefers special_tokens_map.json only in folders of the older layout.
    const bool is_old = !config.contains("added_tokens_decoder");
    const nlohmann::json& first = is_old ? token_map : config;
    const nlohmann::json& second = is_old ? config : token_map;
    const std::string class_name = json_text(config, "tokenizer_class");
    const bool is_gpt2 = class_name.empty() || class_name.starts_with("GPT2");
    for (const std::string name : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                                   "cls_token", "mask_token"}) {
      nlohmann::json token = json_field(first.contains(name) ? first : second, name);
      const bool has_default =
          name == "eos_token" || (is_gpt2 && (name == "bos_token" || name == "unk_token"));
      if (has_default && !first.contains(name) && !second.contains(name) &&
          find("<|endoftext|>") >= 0) {
        token = "<|endoftext|>";
      }
      if (token.is_string()) token = {{"content", token}};
      const std::string content = json_text(token, "content");
      if (content.empty()) continue;
      const std::int32_t id = find(content);
      if (id < 0) {
        throw InputError(path, fmt::format("lacks the {} {}, which the files beside it name", name,
                                           quoted_excerpt(content)));
      }
      token["special"] = true;
      add_token(token, id);
      special_ids.insert(id);
      special_tokens[name] = content;
      if (name == "eos_token") eos = id;
    }
  }

  fs::path folder;
  std::string path;
  bool is_nfc;
  PreTokenizer pre_tokenizer;
  BpeModel model;
  std::vector<std::int32_t> prefix;
  FileContents files;
  AddedTokens raw_tokens;  ///< These are found before the text is normalized, and the next after.
  AddedTokens normalized_tokens;
  std::map<std::string, std::int32_t> added_ids;
  std::map<std::int32_t, std::string> added_contents;
  std::set<std::int32_t> special_ids;
  std::map<std::string, std::string> special_tokens;
  std::int32_t eos = -1;
  std::optional<std::string> template_source;
  std::string template_path;
};

UnknownCharacter::UnknownCharacter(const std::string& path, std::string_view unknown)
    : InputError(
          path, fmt::format("has no token for the character {} (U+{:04X})", quoted_excerpt(unknown),
                            std::uint32_t{first_character(unknown).code})),
      character(unknown) {}

BpeTokenizer BpeTokenizer::open(const std::string& folder) {
  FileContents files;
  for (const char* name : {"tokenizer.json", "tokenizer_config.json", "special_tokens_map.json",
                           "chat_template.jinja"}) {
    const fs::path path = fs::path(folder) / name;
    if (path_exists(path)) files[name] = read_text(path, max_tokenizer_file_bytes);
  }
  return {std::move(files), folder};
}

BpeTokenizer::BpeTokenizer(FileContents files, const std::string& folder) {
  if (!files.contains("tokenizer.json")) {
    throw InputError(folder,
                     "has no tokenizer.json, which text needs. Transformers writes one with "
                     "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER)");
  }
  const auto parse = [&](const char* name) { return parse_tokenizer_file(files, folder, name); };
  const nlohmann::json config = parse("tokenizer_config.json");
  const nlohmann::json token_map = parse("special_tokens_map.json");
  const char* current = "tokenizer.json";
  try {
    auto tables = std::make_shared<Tables>(parse(current), folder);
    current = "tokenizer_config.json";
    tables->files = std::move(files);
    tables->read_config(config);
    tables->read_special_tokens(config, token_map);
    tables_ = std::move(tables);
  } catch (const nlohmann::json::exception& error) {
    throw InputError(fs::path(folder) / current,
                     "does not describe a BPE tokenizer: " + describe_json_error(error));
  }
}

const FileContents& BpeTokenizer::files() const { return tables_->files; }

int BpeTokenizer::size() const {
  const auto& added = tables_->added_contents;
  return std::max(static_cast<int>(tables_->model.spellings().size()),
                  added.empty() ? 0 : added.rbegin()->first + 1);
}

std::vector<std::int32_t> BpeTokenizer::encode(std::string_view text) const {
  EncodedText encoded;
  encode(text, encoded);
  return std::move(encoded.tokens);
}

void BpeTokenizer::encode(std::string_view text, EncodedText& encoded) const {
  if (!is_utf8(text)) throw InputError(quoted_excerpt(text), "is not valid UTF-8");
  const Tables& tables = *tables_;
  const auto on_token = [&](std::int32_t token) { encoded.tokens.push_back(token); };
  const auto on_word = [&](std::string_view word) { tables.model.encode(word, encoded); };
  const auto on_normal = [&](std::string_view part) { tables.pre_tokenizer.split(part, on_word); };
  const auto on_raw = [&](std::string_view part) {
    const std::string normal = tables.is_nfc ? to_nfc(part) : "";
    tables.normalized_tokens.split(tables.is_nfc ? normal : part, on_normal, on_token);
  };
  tables.raw_tokens.split(text, on_raw, on_token);
}

std::size_t BpeTokenizer::find_cut(std::string_view text, std::size_t from) const {
  static const Regex word_end(R"([\p{L}0-9](?=[ \n\p{P}]))");
  const Tables& tables = *tables_;
  const PreTokenizer& words = tables.pre_tokenizer;
  if (words.is_byte_level() && !words.ends_words_after_letters()) return std::string_view::npos;
  // No added token may touch the cut. Before NFC, one may be three times as long.
  const std::size_t margin =
      3 * std::max(tables.raw_tokens.max_bytes(), tables.normalized_tokens.max_bytes()) + 4;
  std::size_t cut = character_start(text, std::min(from, text.size()));
  while (const auto match = word_end.find(text, cut)) {
    cut = match->end;
    if (cut + margin > text.size()) break;
    if (words.adds_prefix_space() && text[cut] != ' ') continue;
    // NFC turns a few letters into a letter and a mark, which the next word could take.
    const std::string_view letter = text.substr(match->begin, cut - match->begin);
    if (tables.is_nfc && to_nfc(letter) != letter) continue;
    const std::size_t begin = character_start(text, cut - std::min(cut, margin));
    const std::string_view near = text.substr(begin, character_start(text, cut + margin) - begin);
    if (!tables.raw_tokens.occur_in(near) &&
        !tables.normalized_tokens.occur_in(tables.is_nfc ? to_nfc(near) : std::string(near))) {
      return cut;
    }
  }
  return std::string_view::npos;
}

const std::vector<std::int32_t>& BpeTokenizer::prefix() const { return tables_->prefix; }

std::string BpeTokenizer::decode(std::int32_t token) const {
  const auto added = tables_->added_contents.find(token);
  if (added != tables_->added_contents.end()) return added->second;
  const std::vector<std::string>& spellings = tables_->model.spellings();
  return token >= 0 && token < std::ssize(spellings) ? spellings[token] : "";
}

bool BpeTokenizer::is_special(std::int32_t token) const {
  return tables_->special_ids.contains(token);
}

std::int32_t BpeTokenizer::eos() const { return tables_->eos; }

bool BpeTokenizer::has_chat_template() const { return tables_->template_source.has_value(); }

ChatTemplate BpeTokenizer::chat_template() const {
  if (!tables_->template_source) {
    throw InputError(tables_->folder,
                     "has no chat template, which chats need. Use a model that has one, such as "
                     "an Instruct model, or put a chat_template.jinja into its folder");
  }
  return {*tables_->template_source, tables_->template_path, tables_->special_tokens};
}

}  // namespace roundel::data
