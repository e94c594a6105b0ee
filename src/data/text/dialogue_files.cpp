#include "data/text/dialogue_files.hpp"

#include <fmt/core.h>

#include <utility>

#include "data/index/index_session.hpp"

namespace roundel::data {
namespace {

/// Whole conversations are held out for validation, because a sentence is both the answer of one
/// pair and the question of the next.
std::vector<Conversation> hold_out_conversations(std::vector<Conversation>& conversations) {
  constexpr std::size_t one_in = 20;
  std::vector<Conversation> kept, held_out;
  for (std::size_t index = 0; index < conversations.size(); ++index) {
    (index % one_in == one_in - 1 ? held_out : kept).push_back(std::move(conversations[index]));
  }
  conversations = std::move(kept);
  return held_out;
}

}  // namespace

DialogueFiles::DialogueFiles(std::string path, std::optional<std::string> validation_path,
                             std::int64_t limit, ReadOptions options)
    : path_(std::move(path)),
      validation_path_(std::move(validation_path)),
      limit_(limit),
      options_(std::move(options)),
      files_(files_of_conversations(path_)),
      recipe_(fmt::format("{} {} {}", limit_, recipe_of(options_),
                          pack_strings({path_, validation_path_.value_or("")}))) {
  if (!validation_path_) return;
  for (std::string& file : files_of_conversations(*validation_path_)) {
    files_.push_back(std::move(file));
  }
}

Vocabulary DialogueFiles::make_vocabulary(int max_size) {
  const auto build = [&](IndexWriter& writer) {
    read();
    writer.append(Vocabulary(count_words(training_.all), max_size).text());
  };
  const std::string recipe = fmt::format("vocabulary {} {}", max_size, recipe_);
  return Vocabulary(open_index({path_, files_, recipe}, build).text("payload"));
}

DialogueSets DialogueFiles::open_sets(const Vocabulary& vocabulary, int words, int length) {
  const auto build = [&](IndexWriter& writer) {
    read();
    const auto pairs = encode_pairs(training_.source, training_.all, vocabulary, length);
    const auto held = validation_.all.empty() && !validation_path_
                          ? nullptr
                          : encode_pairs(validation_.source, validation_.all, vocabulary, length);
    std::vector<std::string> notes = training_.notes;
    notes.insert(notes.end(), validation_.notes.begin(), validation_.notes.end());
    writer.add_strings("notes", notes);
    writer.add("source", training_.source);
    writer.add("held source", validation_.source);
    release();
    writer.add("pairs", pairs->tokens());
    writer.add("held pairs", held ? held->tokens() : SharedArray<std::int32_t>());
    writer.add("lengths", pairs->lengths());
    writer.add_value("perplexity", held ? pairs->unigram_perplexity(*held, words) : 0.0);
  };
  const std::string recipe = fmt::format("pairs {} {} {:x} {}", words, length,
                                         std::hash<std::string>()(vocabulary.text()), recipe_);
  const Index index = open_index({path_, files_, recipe}, build);
  const SharedArray<std::int32_t> held = index.array<std::int32_t>("held pairs");
  return {
      std::make_unique<Dialogues>(index.text("source"), length, index.array<std::int32_t>("pairs")),
      held.empty() ? nullptr : std::make_unique<Dialogues>(index.text("held source"), length, held),
      index.array<int>("lengths"), index.value<double>("perplexity"), index.strings("notes")};
}

void DialogueFiles::read() {
  if (is_read_) return;
  training_ = read_conversations(path_, limit_, options_);
  validation_ = validation_path_
                    ? read_conversations(*validation_path_, limit_, options_)
                    : Conversations{training_.source, hold_out_conversations(training_.all), {}};
  is_read_ = true;
}

void DialogueFiles::release() {
  training_ = {};
  validation_ = {};
  is_read_ = false;
}

}  // namespace roundel::data
