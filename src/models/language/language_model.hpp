// Finds the language model that a name stands for: a built-in one, or a Hugging Face folder.
#pragma once

#include <string>
#include <vector>

#include "data/bpe/bpe_tokenizer.hpp"
#include "models/language/config.hpp"
#include "roundel/train/model.hpp"

namespace roundel::models {

inline constexpr const char* language_task = "language";
inline constexpr const char* character_model = "gpt-char";

struct LanguageModel {
  std::string name;    ///< A folder's absolute path, or else the name as it was given.
  std::string folder;  ///< Empty for a built-in model.
  TransformerConfig config;
  /// Safetensors files. There are none if the weights start random.
  std::vector<std::string> weight_files = {};
  /// If `name` is a LoRA adapter, these are its folder and its weights, and the rest is its base.
  std::string adapter_folder = {};
  std::string adapter_file = {};

  /// The folder of the tokenizer. Throws InputError if a built-in model's is not in the cache.
  std::string tokenizer_folder() const;
  /// What a saved model needs beside its weights, except for its tokenizer.
  data::FileContents config_files() const;
};

/// Whether the name can only mean a language model: a built-in one's, a folder or ORG/NAME.
bool names_language_model(const std::string& name);
/// Reads the settings, but no weights. Throws InputError.
LanguageModel open_language_model(const std::string& name);

/// gpt-char takes its vocabulary from the data, and has as many positions as a sample.
TransformerConfig character_config(int vocab_size, int seq_len);

/// gpt2, smollm2-135m and gpt-char.
const std::vector<Model>& built_in_language_models();
/// What --model needs of any such name. The result lasts as long as the program.
const Model& model_for(const std::string& name);

/// The defaults of a run that starts from trained weights.
Recipe fine_tuning_recipe(bool with_lora);

}  // namespace roundel::models
