#include "models/language/language_model.hpp"

#include <algorithm>
#include <list>
#include <optional>
#include <set>

#include "data/formats/files.hpp"
#include "data/language/hub_cache.hpp"
#include "models/language/json_settings.hpp"
#include "models/language/lora.hpp"
#include "models/language/transformer.hpp"

namespace roundel::models {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t max_config_bytes = 1 << 20;

std::optional<TransformerConfig> built_in_config(const std::string& name) {
  if (name == character_model) return character_config(65, 64);
  if (name == "gpt2") {
    return parse_config(R"({"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
        "vocab_size": 50257, "n_positions": 1024, "n_embd": 768, "n_layer": 12, "n_head": 12,
        "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0,
        "bos_token_id": 50256, "eos_token_id": 50256})",
                        name);
  }
  if (name != "smollm2-135m") return std::nullopt;
  return parse_config(R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"],
      "vocab_size": 49152, "max_position_embeddings": 8192, "hidden_size": 576,
      "intermediate_size": 1536, "num_hidden_layers": 30, "num_attention_heads": 9,
      "num_key_value_heads": 3, "rms_norm_eps": 1e-5, "rope_theta": 100000.0,
      "tie_word_embeddings": true, "bos_token_id": 0, "eos_token_id": 0})",
                      name);
}

std::vector<std::string> find_weight_files(const fs::path& folder) {
  if (data::path_exists(folder / "model.safetensors")) return {folder / "model.safetensors"};
  if (const fs::path index = folder / "model.safetensors.index.json"; data::path_exists(index)) {
    const JsonSettings settings = JsonSettings::read(index);
    std::set<std::string> files;
    for (const auto& entry : settings.get("weight_map", std::map<std::string, std::string>())) {
      files.insert(folder / entry.second);
    }
    if (files.empty()) settings.refuse("weight_map", "must name the file of each tensor");
    return {files.begin(), files.end()};
  }
  // Starting from random weights would pass over these in silence.
  for (const std::string& name : data::list_folder(folder).files) {
    const bool holds_weights =
        name.starts_with("pytorch_model") || name.starts_with("model") ||
        std::ranges::any_of(std::array{".gguf", ".h5", ".msgpack", ".onnx", ".pth", ".safetensors"},
                            [&](const char* ending) { return data::has_extension(name, ending); });
    if (!holds_weights || name == "best.safetensors" || name.ends_with(".md") ||
        name.ends_with(".py"))
      continue;
    throw data::InputError(
        folder,
        fmt::format(
            "has {}, but neither model.safetensors nor model.safetensors.index.json. Complete the "
            "download, or save the model again with Transformers' save_pretrained",
            data::quoted_excerpt(name)));
  }
  return {};
}

LanguageModel open_base_model(const std::string& name) {
  if (auto config = built_in_config(name)) return {name, "", std::move(*config)};
  const std::string folder = data::find_model_folder(name);
  const std::string path = fs::path(folder) / "config.json";
  if (!data::path_exists(path)) {
    throw data::InputError(
        folder,
        "has no config.json, so it is not a Hugging Face model's folder. To start from the "
        "weights of a run, pass --init-from instead");
  }
  return {data::is_folder(name) ? fs::canonical(name).string() : name, folder,
          parse_config(data::read_text(path, max_config_bytes), path), find_weight_files(folder)};
}

constexpr Recipe pretraining{.global_batch = 64,
                             .epochs = 1,
                             .optimizer = nn::OptimizerKind::adamw,
                             .adam_rate = 6e-4,
                             .weight_decay = 0.1,
                             .warmup_epochs = 0.05,
                             .dropout = -1,
                             .clip_norm = 1,
                             .beta2 = 0.95,
                             .min_rate_share = 0.1,
                             .streams_checkpoints = true};

/// This is nanoGPT's recipe for a CPU.
constexpr Recipe character_recipe() {
  Recipe recipe = pretraining;
  recipe.global_batch = 12;
  recipe.adam_rate = 1e-3;
  recipe.beta2 = 0.99;
  recipe.steps = 2000;
  recipe.warmup_steps = 100;
  return recipe;
}

Model describe_model(const LanguageModel& model) {
  const bool of_characters = model.name == character_model;
  const auto build = [config = model.config, of_characters](const ModelOptions& options) {
    const int seq_len = options.input.width;
    nn::Graph graph =
        build_transformer(of_characters ? character_config(options.classes, seq_len) : config,
                          {seq_len, options.dropout, options.lora_rank, options.lora_scale});
    // nanoGPT has no biases. These stay zero, so that Transformers can load the result.
    if (of_characters) graph.freeze("*.bias");
    return graph;
  };
  constexpr int default_seq_len = 1024;
  return {model.name,
          build,
          {{1, 2, std::min(default_seq_len, model.config.max_positions)}, model.config.vocab_size},
          of_characters ? character_recipe() : pretraining,
          language_task};
}

}  // namespace

std::string LanguageModel::tokenizer_folder() const {
  if (!adapter_folder.empty() && data::path_exists(fs::path(adapter_folder) / "tokenizer.json")) {
    return adapter_folder;
  }
  return folder.empty() ? data::find_model_folder(name) : folder;
}

data::FileContents LanguageModel::config_files() const {
  data::FileContents files{{"config.json", config.text}};
  const fs::path generation = fs::path(folder) / "generation_config.json";
  if (!folder.empty() && data::path_exists(generation)) {
    files[generation.filename()] = data::read_text(generation, max_config_bytes);
  }
  return files;
}

bool names_language_model(const std::string& name) {
  return built_in_config(name) || name.find('/') != std::string::npos || data::is_folder(name);
}

LanguageModel open_language_model(const std::string& name) {
  if (built_in_config(name)) return open_base_model(name);
  const fs::path folder = data::find_model_folder(name);
  if (!data::path_exists(folder / adapter_config_file)) return open_base_model(name);
  const JsonSettings adapter = JsonSettings::read(folder / adapter_config_file);
  const auto base = adapter.get<std::string>("base_model_name_or_path", "");
  if (base.empty()) adapter.refuse("base_model_name_or_path", "must name the adapter's model");
  try {
    // To PEFT, "gpt2" is the published model and not our random one.
    LanguageModel model =
        open_base_model(built_in_config(base) ? data::find_model_folder(base) : base);
    model.adapter_folder = folder;
    model.adapter_file = folder / adapter_weights_file;
    return model;
  } catch (const data::InputError& error) {
    throw data::InputError(adapter.path(), std::string("needs its base model. ") + error.what());
  }
}

TransformerConfig character_config(int vocab_size, int seq_len) {
  return parse_config(fmt::format(R"({{"model_type": "gpt2", "architectures": ["GPT2LMHeadModel"],
      "vocab_size": {}, "n_positions": {}, "n_embd": 128, "n_layer": 4, "n_head": 4,
      "activation_function": "gelu", "attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0,
      "bos_token_id": null, "eos_token_id": null}})",
                                  vocab_size, seq_len),
                      character_model);
}

const std::vector<Model>& built_in_language_models() {
  static const std::vector<Model> models{describe_model(open_base_model("gpt2")),
                                         describe_model(open_base_model("smollm2-135m")),
                                         describe_model(open_base_model(character_model))};
  return models;
}

const Model& model_for(const std::string& name) {
  static std::list<Model> models;
  const LanguageModel model = open_language_model(name);
  if (!model.adapter_folder.empty()) {
    throw data::InputError(name,
                           "holds a LoRA adapter. Go on with its run by --resume --out, or "
                           "make a model of it with roundel merge");
  }
  return models.emplace_back(describe_model(model));
}

Recipe fine_tuning_recipe(bool with_lora) {
  Recipe recipe = pretraining;
  recipe.global_batch = 16;
  recipe.epochs = 2;
  recipe.adam_rate = with_lora ? 5e-4 : 5e-5;
  recipe.weight_decay = 0;
  recipe.beta2 = 0.999;
  recipe.min_rate_share = 0;
  return recipe;
}

}  // namespace roundel::models
