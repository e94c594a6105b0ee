#include "data/language/sources.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/counts.hpp"
#include "data/bpe/regex.hpp"
#include "data/index/index_session.hpp"
#include "data/language/json_lines.hpp"
#include "data/language/text_reader.hpp"

namespace roundel::data {
namespace {

using SourceKind = CorpusSources::Kind;

constexpr const char* cornell_lines_name = "movie_lines.txt";
constexpr const char* cornell_index_name = "movie_conversations.txt";

std::vector<std::string> list_corpus_folder(const std::string& folder, Split split,
                                            std::vector<std::string>& notes) {
  static const Regex training_word("(?<![a-z])train(ing)?(?![a-z])");
  static const Regex held_out_word("(?<![a-z])(val|valid|validation|test)(?![a-z])");
  std::vector<std::string> files;
  std::vector<std::string> others;
  walk_files(folder, [&](const std::string& path) {
    const bool is_data =
        has_extension(path, ".txt") || has_extension(path, ".bin") || has_extension(path, ".jsonl");
    (is_data ? files : others).push_back(path);
    return true;
  });
  if (files.empty()) throw InputError(folder, "holds no .txt, .jsonl or .bin file");
  if (!others.empty()) {
    notes.push_back(fmt::format("{}: left out {} without the ending .txt, .jsonl or .bin: {}",
                                folder, counted(std::ssize(others), "file"),
                                describe_list(others, 3)));
  }
  const auto has_word = [&](const Regex& word) {
    return [&folder, &word](const std::string& path) {
      return word.find(lower_case(to_utf8(path.substr(folder.size())))).has_value();
    };
  };
  if (std::ranges::none_of(files, has_word(training_word)) ||
      std::ranges::none_of(files, has_word(held_out_word))) {
    return files;
  }
  const bool is_training = split == Split::training;
  const auto is_wanted = has_word(is_training ? training_word : held_out_word);
  const std::size_t left_out = std::erase_if(files, std::not_fn(is_wanted));
  notes.push_back(fmt::format("{}: for {}, only the files that are named for it are read: {} of {}",
                              folder, is_training ? "training" : "validation", files.size(),
                              files.size() + left_out));
  return files;
}

SourceKind kind_of_file(const std::string& path, const Encoding& encoding) {
  if (has_extension(path, ".bin")) return SourceKind::tokens;
  if (has_extension(path, ".txt")) return SourceKind::text;
  if (!is_json_lines(path)) {
    refuse_foreign_file(InputFile(path));
    return SourceKind::dialogues;
  }
  std::optional<SourceKind> kind;
  for (TextReader reader(path, encoding); !kind;) {
    const std::optional<TextPiece> piece = reader.next_lines();
    if (!piece) throw InputError(path, "is empty");
    for_each_json_line(*piece, [&](const nlohmann::json& object, std::int64_t) {
      kind = json_field(object, "messages").is_null() ? SourceKind::text : SourceKind::chats;
      return false;
    });
  }
  return *kind;
}

const char* describe_kind(SourceKind kind) {
  return kind == SourceKind::tokens  ? "tokens"
         : kind == SourceKind::text  ? "text"
         : kind == SourceKind::chats ? "chats"
                                     : "dialogues";
}

CorpusSources inspect_sources(const std::string& path, Split split, const Encoding& encoding) {
  CorpusSources sources{path};
  const bool names_cornell_file =
      is_cornell_index(path) || fs::path(path).filename() == cornell_lines_name;
  const fs::path folder = names_cornell_file ? fs::path(path).parent_path() : fs::path(path);
  if (path_exists(folder / cornell_lines_name) && path_exists(folder / cornell_index_name)) {
    return {
        path, SourceKind::dialogues, {folder / cornell_lines_name, folder / cornell_index_name}};
  }
  sources.files = list_corpus_files(path, split, sources.notes);
  sources.kind = kind_of_file(sources.files[0], encoding);
  for (std::size_t index = 1; index < sources.files.size(); ++index) {
    const SourceKind kind = kind_of_file(sources.files[index], encoding);
    if (kind == sources.kind) continue;
    throw InputError(path, fmt::format("mixes {} ({}) with {} ({}). Name the files of one kind, "
                                       "with a pattern such as '{{a,b}}.txt'",
                                       describe_kind(sources.kind), sources.files[0],
                                       describe_kind(kind), sources.files[index]));
  }
  return sources;
}

}  // namespace

bool is_json_lines(std::string_view path) {
  return has_extension(path, ".jsonl") || has_extension(path, ".ndjson") ||
         has_extension(path, ".json");
}

bool is_cornell_index(const std::string& path) {
  return fs::path(path).filename() == cornell_index_name;
}

std::vector<std::string> list_corpus_files(const std::string& path, Split split,
                                           std::vector<std::string>& notes) {
  check_retry_setting();
  if (is_folder(path)) return list_corpus_folder(path, split, notes);
  return path_exists(path) ? std::vector{path} : expand_braces(path);
}

CorpusSources find_corpus_sources(const std::string& path, Split split, const Encoding& encoding) {
  if (path == "synthetic") return {path};
  const std::string recipe = fmt::format("{} {}", static_cast<int>(split), recipe_of({encoding}));
  const std::vector<std::string> packed = share_from_files(path, recipe, [&] {
    const CorpusSources found = inspect_sources(path, split, encoding);
    return std::vector<std::string>{
        {static_cast<char>(found.kind)}, pack_strings(found.files), pack_strings(found.notes)};
  });
  return {path, static_cast<SourceKind>(packed[0][0]), unpack_strings(packed[1], path),
          unpack_strings(packed[2], path)};
}

void refuse_foreign_file(const InputFile& file) {
  using namespace std::string_view_literals;
  constexpr std::pair<std::string_view, const char*> signatures[] = {
      {"PK\3\4", "a zip archive, as PyTorch's saved files are"},
      {"\x80\x02\x8A\x0A", "a file that PyTorch has saved"},
      {"\x93NUMPY", "a NumPy array. Write its tokens with astype('uint16').tofile()"},
      {"\x1F\x8B\x08", "gzipped. Unpack it first"},
      {"\x28\xB5\x2F\xFD", "compressed with zstd. Unpack it first"},
      {"\xFD\x37zXZ", "compressed with xz. Unpack it first"},
      {"PAR1\x15", "a Parquet file. Export it as JSON lines"},
      {"ARROW1\0"sv, "an Arrow file. Export it as JSON lines"},
      {"GGUF\3\0"sv, "a GGUF model"},
      {"%PDF-", "a PDF file"},
      {"BIN.TOK\n", "in llmq's format"},
      {"version https://git-lfs", "only a Git LFS pointer. Run `git lfs pull`"}};
  const std::string head = file.read_up_to(0, 32);
  const char* found = nullptr;
  for (const auto& [signature, name] : signatures) {
    if (head.starts_with(signature)) found = name;
  }
  if (head.size() >= 10 && std::string_view(head).substr(4, 6) == "\0\0\0\0{\""sv) {
    found = "a safetensors file";
  }
  // A pickle's first two bytes are also a common token, so its last byte must agree.
  if (head.size() > 2 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5 &&
      file.read_up_to(file.size() - 1, 1) == ".") {
    found = "a Python pickle";
  }
  if (found == nullptr) return;
  throw InputError(
      file.path(),
      fmt::format("is neither text nor a token file. Its first bytes say that it is {}", found));
}

}  // namespace roundel::data
