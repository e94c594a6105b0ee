#include "train/tasks/seq2seq/dialogue_inputs.hpp"

#include <fmt/core.h>

#include <limits>

#include "data/text/dialogues.hpp"

namespace roundel::train {
namespace {

using data::Conversation;
using data::Dialogues;

/// Whole conversations, since a sentence is the answer of one pair and the question of the next.
std::vector<Conversation> hold_out(std::vector<Conversation>& conversations) {
  constexpr std::size_t one_in = 20;
  std::vector<Conversation> kept, held_out;
  for (std::size_t index = 0; index < conversations.size(); ++index) {
    (index % one_in == one_in - 1 ? held_out : kept).push_back(std::move(conversations[index]));
  }
  conversations = std::move(kept);
  return held_out;
}

void adopt(Inputs& inputs, std::unique_ptr<Dialogues> training,
           std::unique_ptr<Dialogues> validation) {
  inputs.lengths = training->lengths();
  if (validation)
    inputs.unigram_perplexity = training->unigram_perplexity(*validation, inputs.classes);
  inputs.training = std::move(training);
  inputs.validation = std::move(validation);
}

}  // namespace

Inputs open_dialogues(const Flags& flags, const ModelDescription& stored) {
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
  Inputs inputs;
  inputs.classes = stored.classes > 0 ? stored.classes : flags.vocab_size.value_or(usual.classes);
  if (inputs.classes <= nn::first_word)
    throw data::InputError("--init-from", "has no room for a word");
  if (flags.val_data && (*flags.val_data == synthetic) != (*path == synthetic)) {
    throw data::InputError("--val-data", "must be 'synthetic' if --data is, and not otherwise");
  }
  if (*path == synthetic) {
    adopt(inputs, data::make_synthetic_dialogues(inputs.classes, length, data::Split::training),
          data::make_synthetic_dialogues(inputs.classes, length, data::Split::validation));
    return inputs;
  }

  std::optional<data::Vocabulary> saved;
  if (!stored.vocabulary.empty()) saved.emplace(stored.vocabulary);
  if (saved && flags.init_from) saved->start_new_run();
  const data::ReadOptions options{flags.encoding,
                                  saved && saved->rules() == data::TextRules::version_1};
  const auto read = [&](const std::string& file) {
    data::Conversations found = data::read_conversations(
        file, flags.max_conversations.value_or(std::numeric_limits<std::int64_t>::max()), options);
    inputs.notes.insert(inputs.notes.end(), found.notes.begin(), found.notes.end());
    return found;
  };
  data::Conversations training = read(*path);
  const data::Conversations validation =
      flags.val_data ? read(*flags.val_data)
                     : data::Conversations{training.source, hold_out(training.all), {}};
  const data::Vocabulary vocabulary =
      saved ? std::move(*saved) : data::Vocabulary(data::count_words(training.all), inputs.classes);
  if (vocabulary.size() > inputs.classes) {
    throw data::InputError("--init-from", "lists more words than its weights have");
  }
  if (stored.classes == 0 && !flags.vocab_size) inputs.classes = vocabulary.size();
  inputs.vocabulary = vocabulary.text();
  // With JSON's escapes it must fit in a header that can be read back.
  if (inputs.vocabulary.size() > (4U << 20)) {
    throw data::InputError("--vocab-size", "the words come to over 4 MiB; take fewer");
  }
  auto pairs = data::encode_pairs(training.source, training.all, vocabulary, length);
  adopt(inputs, std::move(pairs),
        validation.all.empty() && !flags.val_data
            ? nullptr
            : data::encode_pairs(validation.source, validation.all, vocabulary, length));
  return inputs;
}

}  // namespace roundel::train
