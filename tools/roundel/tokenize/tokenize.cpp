#include "roundel/tokenize/tokenize.hpp"

#include <fmt/core.h>

#include <ostream>
#include <system_error>

#include "base/counts.hpp"
#include "data/language/documents.hpp"
#include "data/language/hub_cache.hpp"
#include "data/language/sources.hpp"
#include "data/language/token_file.hpp"

namespace roundel::tool {

void run_tokenize(const TokenizeArguments& arguments, std::ostream& results,
                  std::ostream& warnings) {
  data::check_encoding(arguments.encoding);
  const std::string& out = arguments.out;
  if (!data::has_extension(out, ".bin")) {
    throw data::InputError(out, "must end in .bin, by which train knows a token file");
  }
  if (data::is_folder(out)) throw data::InputError(out, "is a folder, not a file");
  if (data::path_exists(out) && !arguments.force) {
    throw data::InputError(out, "is already there; pass --force to replace it");
  }
  std::vector<std::string> notes;
  std::vector<std::string> paths;
  for (const std::string& name : arguments.files) {
    for (const std::string& path : data::list_corpus_files(name, data::Split::training, notes)) {
      if (!data::has_extension(path, ".bin")) {
        // Opening each file now reports a wrong name before hours are spent on the others.
        paths.push_back(data::InputFile(path).path());
      } else if (!data::is_folder(name)) {
        throw data::InputError(path, "is named as a token file, but text is needed");
      }
    }
  }
  const auto tokenizer = data::BpeTokenizer::open(data::find_model_folder(arguments.model));
  std::optional<data::TokenFileWriter> writer;
  try {
    writer.emplace(out, tokenizer.size());
  } catch (const std::system_error& error) {
    throw data::InputError(out, "cannot write: " + error.code().message());
  }
  const data::DocumentTotals totals =
      data::encode_documents(paths, arguments.encoding, tokenizer, /*vocab_size=*/0,
                             [&](auto tokens) { writer->add(tokens); });
  if (totals.tokens == 0) throw data::InputError(describe_list(arguments.files), "holds no text");
  writer->finish();
  for (const std::string& note : totals.notes) notes.push_back(note);
  for (const std::string& note : notes) warnings << "warning: " << escape_controls(note) << '\n';
  results << fmt::format("{}: {} from {}\n", escape_controls(out), counted(totals.tokens, "token"),
                         counted(totals.documents, "document"));
}

}  // namespace roundel::tool
