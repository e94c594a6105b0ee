// The sequence-to-sequence task. A sample is a question and its answer, the targets are the
// answer's tokens, and the baseline is the perplexity of a unigram model.
#include "train/tasks/task.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "data/text/dialogue_files.hpp"
#include "nn/batch.hpp"

namespace roundel::train {
namespace {

void adopt(TaskData& task_data, data::DialogueSets sets) {
  task_data.training = std::move(sets.training);
  task_data.validation = std::move(sets.validation);
  task_data.lengths = sets.lengths;
  task_data.baseline = sets.unigram_perplexity;
  task_data.notes = std::move(sets.notes);
}

data::DialogueSets make_synthetic_sets(int words, int length) {
  auto training = data::make_synthetic_dialogues(words, length, data::Split::training);
  auto validation = data::make_synthetic_dialogues(words, length, data::Split::validation);
  std::vector<int> lengths = training->lengths();
  const double perplexity = training->unigram_perplexity(*validation, words);
  return {std::move(training), std::move(validation), std::move(lengths), perplexity};
}

TaskData open_dialogues(const Flags& flags, const ModelDescription& stored) {
  // An evaluation needs no training data, so its validation data may stand in for that.
  const std::optional<std::string>& path =
      only_evaluates(flags) && !flags.data ? flags.val_data : flags.data;
  if (!path) {
    throw data::InputError(
        "--data",
        "is needed for --model seq2seq: a folder of Cornell Movie-Dialogs files, "
        "a file of tab-separated questions and answers, or 'synthetic'");
  }
  if (stored.classes > 0 && flags.vocab_size.value_or(stored.classes) != stored.classes) {
    throw data::InputError("--vocab-size", fmt::format("is {}, but the saved model has {} words",
                                                       *flags.vocab_size, stored.classes));
  }
  const models::ModelOptions& usual = flags.model->usual;
  const int length = flags.max_tokens.value_or(usual.input.width);
  TaskData task_data;
  task_data.classes =
      stored.classes > 0 ? stored.classes : flags.vocab_size.value_or(usual.classes);
  if (task_data.classes <= nn::first_word)
    throw data::InputError("--init-from", "has no room for a word");
  if (flags.val_data && (*flags.val_data == synthetic) != (*path == synthetic)) {
    throw data::InputError("--val-data", "must be 'synthetic' if --data is, and not otherwise");
  }
  if (*path == synthetic) {
    adopt(task_data, make_synthetic_sets(task_data.classes, length));
    return task_data;
  }

  std::optional<data::Vocabulary> saved;
  if (!stored.vocabulary.empty()) saved.emplace(stored.vocabulary);
  if (saved && flags.init_from) saved->start_new_run();
  const data::ReadOptions read_options{flags.encoding,
                                       saved && saved->rules() == data::TextRules::version_1};
  data::DialogueFiles files(
      *path, flags.val_data,
      flags.max_conversations.value_or(std::numeric_limits<std::int64_t>::max()), read_options);
  const data::Vocabulary vocabulary =
      saved ? std::move(*saved) : files.make_vocabulary(task_data.classes);
  if (vocabulary.size() > task_data.classes) {
    throw data::InputError("--init-from", "lists more words than its weights have");
  }
  if (stored.classes == 0 && !flags.vocab_size) task_data.classes = vocabulary.size();
  task_data.vocabulary = vocabulary.text();
  // The vocabulary, with JSON's escapes, must fit in a safetensors header that can be read back.
  if (task_data.vocabulary.size() > (4U << 20)) {
    throw data::InputError("--vocab-size", "the words come to over 4 MiB; take fewer");
  }
  adopt(task_data, files.open_sets(vocabulary, task_data.classes, length));
  return task_data;
}

class Seq2Seq final : public AccuracyTask {
 public:
  TaskData open(const Flags& flags, const ModelDescription& stored) const override {
    return open_dialogues(flags, stored);
  }

  // A token indexes an embedding or the output layer, so every one is checked before training.
  void check_samples(const data::Dataset& dataset, SampleRange share, const nn::Graph& graph,
                     const std::string& model) const override {
    Task::check_samples(dataset, share, graph, model);
    if (!graph.has_sequences()) return;
    const nn::SampleShape shape = dataset.extent();
    if (shape != nn::SampleShape{1, 2, shape.width}) {
      throw data::InputError(
          dataset.source(),
          fmt::format("its samples are {}, but tokens must be 1x2xN: a question and its answer",
                      describe(shape)));
    }
    const nn::TokenLimits limits(graph);
    std::vector<std::int32_t> tokens(shape.count());
    for (std::int64_t sample = share.begin; sample < share.begin + share.size; ++sample) {
      try {
        dataset.read(sample, reinterpret_cast<std::byte*>(tokens.data()));
      } catch (const data::CorruptSample&) {
        continue;  // Training reports the sample when its turn comes.
      }
      if (const std::string fault = limits.fault_in(tokens.data()); !fault.empty()) {
        throw data::InputError(dataset.source(), fmt::format("sample {} {}", sample, fault));
      }
    }
  }

  void inherit_sizes(const ModelDescription& stored, Flags& flags) const override {
    if (!flags.hidden_size) flags.hidden_size = stored.hidden_size;
    if (!flags.max_tokens && stored.input) {
      flags.max_tokens = std::clamp(stored.input->width, 2, max_sequence_length);
    }
  }

  void record_sizes(const nn::Graph& graph, int outputs, Flags& flags) const override {
    if (!flags.hidden_size) flags.hidden_size = flags.model->usual.hidden_size;
    flags.vocab_size = outputs;
    flags.max_tokens = graph.input().width;
  }

  std::optional<nn::SampleType> fixed_sample_type() const override { return nn::SampleType::token; }
  std::string output_noun() const override { return "words"; }

  std::string describe_baseline(const TaskData& task_data) const override {
    if (task_data.baseline <= 0) return {};
    return fmt::format("word counts alone give a perplexity of {:.1f} on those",
                       task_data.baseline);
  }

  std::string describe_score(const Score& score, int /*outputs*/) const override {
    return fmt::format("loss {:.4f}, perplexity {:.1f}", score.loss(), std::exp(score.loss()));
  }

  std::vector<Metric> summary_metrics(const Score& validation,
                                      const TaskData& task_data) const override {
    const auto if_validated = [&](double value) {
      return validation.targets > 0 ? std::optional(value) : std::nullopt;
    };
    return {{"val_perplexity", if_validated(std::exp(validation.loss()))},
            {"val_unigram_perplexity", if_validated(task_data.baseline)}};
  }

  std::string compare_with_chance(const Score& score, const data::Dataset& /*dataset*/,
                                  const TaskData& task_data) const override {
    const bool has_unigram = task_data.baseline > 0;
    const double chance = has_unigram ? task_data.baseline : task_data.classes;
    if (score.loss() < 0.98 * std::log(chance)) return {};
    return fmt::format("perplexity is {:.1f}, and {} {:.1f}", std::exp(score.loss()),
                       has_unigram ? "word counts alone give" : "guessing gives", chance);
  }

  bool has_one_target_per_sample() const override { return false; }
};

}  // namespace

const Task& seq2seq_task() {
  static const Seq2Seq task;
  return task;
}

}  // namespace roundel::train
