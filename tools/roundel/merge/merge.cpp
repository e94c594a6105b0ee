#include "roundel/merge/merge.hpp"

#include <ostream>

#include "data/formats/strings.hpp"
#include "models/language/pretrained_weights.hpp"
#include "models/language/transformer.hpp"
#include "roundel/generate/trained_model.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::tool {

void run_merge(const MergeArguments& arguments, std::ostream& messages) {
  const std::filesystem::path out = arguments.out;
  if (data::path_exists(out) && (!data::is_folder(out) || !data::list_folder(out).files.empty())) {
    throw data::InputError("--out " + arguments.out, "must be a new or empty folder");
  }
  const models::LanguageModel model = open_trained_model(arguments.model, messages);
  const nn::Graph graph = models::build_transformer(model.config, {.seq_len = 1});
  const models::PretrainedWeights weights(model, graph);
  data::FileContents files = model.config_files();
  // They are copied unread, so a tokenizer that Roundel lacks comes along too.
  const std::filesystem::path folder = model.tokenizer_folder();
  for (const char* name :
       {"added_tokens.json", "chat_template.jinja", "merges.txt", "special_tokens_map.json",
        "tokenizer.json", "tokenizer.model", "tokenizer_config.json", "vocab.json"}) {
    if (!data::path_exists(folder / name)) continue;
    const data::InputFile file(folder / name);
    files[name] = file.read_up_to(0, file.size());
  }

  std::filesystem::create_directories(out);
  // The weights come first, since a folder with only a config.json would start from random ones.
  train::save_weights(
      out / "model.safetensors", graph, [&](std::size_t index, const train::FloatSink& sink) {
        weights.read_pieces(index, [&](std::size_t, std::span<const float> piece) { sink(piece); });
      });
  for (const auto& [name, contents] : files) data::write_atomically(out / name, {contents});
  messages << "wrote " << escape_controls(arguments.out) << '\n';
}

}  // namespace roundel::tool
