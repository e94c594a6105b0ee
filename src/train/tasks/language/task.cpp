// The task of language models. Each token's target is the next one, and the loss is the mean over
// the targets of the whole step. The run's folder becomes one that Transformers or PEFT opens.
#include "train/tasks/task.hpp"

#include <fmt/core.h>
#include <zlib.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "data/formats/files.hpp"
#include "data/language/corpus.hpp"
#include "data/language/hub_cache.hpp"
#include "models/language/pretrained_weights.hpp"

namespace roundel::train {
namespace {

using data::InputError;
using models::LanguageModel;

/// Unless flags say otherwise, a rank's share of a step is split into micro-batches of this size.
constexpr int tokens_in_a_micro_batch = 2048;
constexpr int max_character_positions = 1 << 16;

/// Opens the tokenizer only if it is asked for, since token files need none.
class LazyTokenizer {
 public:
  LazyTokenizer(const Flags& flags, const LanguageModel& model) : flags_(flags), model_(model) {}

  void set(std::optional<data::BpeTokenizer> tokenizer) { tokenizer_ = std::move(tokenizer); }

  const data::BpeTokenizer& get() {
    if (tokenizer_) return *tokenizer_;
    const std::string folder =
        flags_.tokenizer ? data::find_model_folder(*flags_.tokenizer) : model_.tokenizer_folder();
    if (!data::path_exists(folder + "/tokenizer.json")) {
      throw InputError(
          folder,
          "has no tokenizer.json, which text needs. Name a folder that has one with --tokenizer");
    }
    return tokenizer_.emplace(data::BpeTokenizer::open(folder));
  }

  /// A saved model gets the tokenizer that the run has used, or else any that came with the model.
  data::FileContents files(std::vector<std::string>& notes) {
    if (tokenizer_ || flags_.tokenizer) return get().files();
    if (model_.folder.empty() || !data::path_exists(model_.folder + "/tokenizer.json")) return {};
    try {
      return get().files();
    } catch (const InputError& error) {
      notes.push_back(std::string("the saved model will have no tokenizer: ") + error.what());
      return {};
    }
  }

 private:
  const Flags& flags_;
  const LanguageModel& model_;
  std::optional<data::BpeTokenizer> tokenizer_;
};

void check_language_flags(const Flags& flags, const LanguageModel& model) {
  const auto about_model = [&](const char* cause) {
    return fmt::format("{} {}", model.name, cause);
  };
  if (!flags.data) {
    throw InputError(
        "--data",
        "is needed for a language model: text, JSON lines, dialogues, a token file or 'synthetic'");
  }
  if (flags.lora_alpha && flags.lora_rank.value_or(0) == 0)
    throw InputError("--lora-alpha", "needs --lora-rank");
  if (std::error_code ignored;
      flags.out && std::filesystem::equivalent(model.folder, *flags.out, ignored)) {
    throw InputError("--out",
                     "is the folder of --model, which the run would change. Choose another");
  }
  if (model.weight_files.empty() && !model.folder.empty() &&
      data::path_exists(model.folder + "/checkpoints")) {
    throw InputError("--model",
                     about_model("is a run that has not finished. Go on with it by --resume --out, "
                                 "or make a model of its checkpoint with roundel merge"));
  }
  if (model.name == models::character_model) return;
  if (flags.vocab_size) throw InputError("--vocab-size", about_model("has a fixed vocabulary"));
  if (flags.seq_len > model.config.max_positions) {
    throw InputError("--seq-len", fmt::format("is {}, but {} allows at most {} tokens",
                                              flags.seq_len.value_or(0), model.name,
                                              model.config.max_positions));
  }
}

/// For gpt-char this also fits the model's vocabulary and positions to the data.
data::Corpus open_text(const Flags& flags, LanguageModel& model, LazyTokenizer& tokenizer) {
  data::CorpusOptions options{
      .path = flags.data.value_or(""),
      .validation_path = flags.val_data,
      .seq_len = flags.seq_len,
      .default_seq_len = flags.model->usual.input.width,
      .max_positions = model.config.max_positions,
      .vocab_size = model.config.vocab_size,
      .tokenizer = [&]() -> const data::BpeTokenizer& { return tokenizer.get(); },
      .encoding = flags.encoding,
      .max_conversations = flags.max_conversations};
  if (model.name != models::character_model) return data::open_corpus(options);

  options.max_positions = max_character_positions;
  if (options.path != synthetic) {
    std::optional<data::BpeTokenizer> characters;
    if (!flags.tokenizer) characters = data::character_tokenizer(options);
    const bool has_tokenizer = characters || flags.tokenizer;
    tokenizer.set(std::move(characters));
    options.vocab_size = has_tokenizer ? tokenizer.get().size() : 0;
  }
  options.vocab_size = flags.vocab_size.value_or(options.vocab_size);
  data::Corpus corpus = data::open_corpus(options);
  // A GPU warms up on the blank token, which must therefore be in the vocabulary.
  model.config = models::character_config(
      std::max({options.vocab_size, corpus.largest_token + 1, int{nn::first_word}}),
      corpus.seq_len);
  return corpus;
}

void describe_outputs(const Flags& flags, const LanguageModel& model, TaskData& task_data) {
  const int lora_rank = flags.lora_rank.value_or(0);
  const std::string& config = model.config.text;
  task_data.model_identity = fmt::format(
      "settings {:08x}", crc32_z(0, reinterpret_cast<const Bytef*>(config.data()), config.size()));
  if (lora_rank == 0) return task_data.companion_files.merge(model.config_files());
  // A checkpoint holds only the adapters, so the run depends on the base's files to its end.
  task_data.model_identity += ", " + models::weights_identity(model.weight_files);
  task_data.weights_file = models::adapter_weights_file;
  task_data.companion_files[models::adapter_config_file] =
      models::adapter_config(model.name, model.config.is_gpt2, lora_rank, lora_alpha_of(flags));
  if (model.weight_files.empty()) {
    task_data.notes.push_back(model.name +
                              " has random weights, which LoRA neither trains nor saves. Name a "
                              "pretrained model with --model");
  }
}

class Language final : public Task {
 public:
  TaskData open(const Flags& flags, const ModelDescription& /*stored*/) const override {
    LanguageModel model = models::open_language_model(flags.model->name);
    check_language_flags(flags, model);
    LazyTokenizer tokenizer(flags, model);
    data::Corpus corpus = open_text(flags, model, tokenizer);

    TaskData task_data{std::move(corpus.training), std::move(corpus.validation),
                       model.config.vocab_size};
    task_data.notes = std::move(corpus.notes);
    if (model.folder.empty() && flags.out != model.name &&
        data::path_exists(model.name + "/config.json")) {
      task_data.notes.push_back(
          fmt::format("--model {0} is the built-in model, with random weights. For the folder of "
                      "that name, pass ./{0}",
                      model.name));
    }
    task_data.tokens_per_sample = corpus.tokens_per_sample;
    const bool with_lora = flags.lora_rank.value_or(0) > 0;
    models::Recipe recipe = with_lora || !model.weight_files.empty()
                                ? models::fine_tuning_recipe(with_lora)
                                : flags.model->recipe;
    recipe.most_in_a_pass = std::max(tokens_in_a_micro_batch / corpus.seq_len, 1);
    task_data.recipe = recipe;
    task_data.companion_files = tokenizer.files(task_data.notes);
    describe_outputs(flags, model, task_data);
    return task_data;
  }

  WeightReader open_weights(const Flags& flags, const nn::Graph& graph) const override {
    const LanguageModel model = models::open_language_model(flags.model->name);
    std::shared_ptr<const models::PretrainedWeights> weights;
    if (!model.weight_files.empty())
      weights = std::make_shared<models::PretrainedWeights>(model, graph);
    // Reading them once now reports a bad value before the run has written anything.
    for (std::size_t index = 0; weights && index < graph.parameters().size(); ++index) {
      if (weights->has(index))
        weights->read_pieces(index, [](std::size_t, std::span<const float>) {});
    }
    return [weights, graph, seed = flags.seed](std::size_t parameter, std::size_t first,
                                               std::span<float> target) {
      if (weights && weights->has(parameter)) return weights->read(parameter, first, target);
      graph.draw_initial_weights(seed, parameter, first, target.size(), target.data());
    };
  }

  void record_sizes(const nn::Graph& /*graph*/, int /*outputs*/, Flags& flags) const override {
    if (flags.tokenizer && data::is_folder(*flags.tokenizer))
      flags.tokenizer = std::filesystem::absolute(*flags.tokenizer);
    if (flags.lora_rank == 0) flags.lora_rank.reset();
    if (flags.lora_rank) flags.lora_alpha = lora_alpha_of(flags);
  }

  std::optional<nn::SampleType> fixed_sample_type() const override { return nn::SampleType::token; }
  std::string output_noun() const override { return "tokens"; }
  bool has_one_target_per_sample() const override { return false; }

  std::string describe_score(const Score& score, int /*outputs*/) const override {
    return fmt::format("loss {:.4f}, perplexity {:.2f}", score.loss(), std::exp(score.loss()));
  }

  std::vector<Metric> metrics(const Score& score) const override {
    if (score.targets == 0) return {{"perplexity", {}}, {"accuracy", {}}};
    return {{"perplexity", std::exp(score.loss())}, {"accuracy", score.accuracy()}};
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& /*dataset*/,
                                  const TaskData& task_data) const override {
    if (score.loss() < 0.98 * std::log(task_data.classes)) return {};
    return fmt::format("perplexity is {:.1f}, and guessing gives {}", std::exp(score.loss()),
                       task_data.classes);
  }
};

}  // namespace

const Task& language_task() {
  static const Language task;
  return task;
}

}  // namespace roundel::train
