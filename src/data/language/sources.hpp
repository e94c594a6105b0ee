// Turns the value of --data into a list of files, and says what they hold.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"

namespace roundel::data {

struct CorpusSources {
  enum class Kind : std::uint8_t { synthetic, tokens, text, chats, dialogues };

  std::string name;  ///< This is the path as it was given.
  Kind kind = Kind::synthetic;
  std::vector<std::string> files = {};  ///< Of a Cornell corpus, both files are listed.
  std::vector<std::string> notes = {};
};

/// Expands a folder or a brace pattern. In a folder that has files for both splits, the names say
/// which are those of `split`. Throws InputError if there are none.
std::vector<std::string> list_corpus_files(const std::string& path, Split split,
                                           std::vector<std::string>& notes);

/// Throws InputError, also if the files are of several kinds.
CorpusSources find_corpus_sources(const std::string& path, Split split, const Encoding& encoding);

bool is_json_lines(std::string_view path);
/// Recognizes movie_conversations.txt, which read_conversations() reads with movie_lines.txt.
bool is_cornell_index(const std::string& path);

/// Throws InputError for weights, archives and other files that are passed for data by mistake.
void refuse_foreign_file(const InputFile& file);

}  // namespace roundel::data
