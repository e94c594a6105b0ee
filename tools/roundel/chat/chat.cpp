#include "roundel/chat/chat.hpp"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <utility>

#include "data/formats/text_file.hpp"
#include "data/text/tokenizer.hpp"
#include "nn/graph/random.hpp"
#include "nn/network.hpp"
#include "roundel/train/input_error.hpp"
#include "train/checkpoint/stored_model.hpp"
#include "train/checkpoint/weights_file.hpp"
#include "train/tasks/task_data.hpp"

namespace roundel::tool {
namespace {

train::StoredModel open_chat_model(const std::string& path) {
  train::StoredModel stored = train::open_stored_model(path, nullptr);
  if (stored.model->task_name() != "seq2seq") {
    throw data::InputError(stored.path, "holds the model " + stored.model->name +
                                            ", which classifies images. Use roundel predict");
  }
  const int words = data::Vocabulary(stored.description.vocabulary).size();
  if (words <= nn::first_word || words > stored.description.classes) {
    throw data::InputError(
        stored.path,
        "has no vocabulary that fits its weights. train saves one, except with synthetic data");
  }
  return stored;
}

nn::Graph build_chat_graph(const train::StoredModel& stored) {
  const train::ModelDescription& description = stored.description;
  const int tokens = description.input.value_or(stored.model->usual.input).width;
  return stored.model->build({{1, 2, std::clamp(tokens, 2, train::max_sequence_length)},
                              description.classes,
                              0,
                              description.hidden_size});
}

class Chatbot {
 public:
  Chatbot(const train::StoredModel& stored, const ChatArguments& arguments)
      : arguments_(arguments),
        vocabulary_(stored.description.vocabulary),
        graph_(build_chat_graph(stored)),
        weights_(train::load_weights(stored.path, graph_)),
        network_(*backend_, graph_, 1, {}, nn::WeightLayout::backend) {
    network_.parameters().set_weights(std::exchange(weights_, {}));
  }

  // The whole sequence runs again for each word. Answers are too short for a state cache to matter.
  std::string answer(const std::string& question) {
    std::vector<std::int32_t> tokens(graph_.input().count(), nn::padding_token);
    const int length = graph_.input().width;
    const std::span reply = std::span(tokens).last(length);
    if (vocabulary_.encode(question, false, std::span(tokens).first(length)) == 0) return {};
    const std::int32_t label = 0;
    const std::int64_t index = 0;
    std::vector<std::string> words;
    for (std::int32_t& next : reply) {
      next = nn::end_token;  // This placeholder makes the model predict the position.
      network_.forward({1, nn::SampleType::token, reinterpret_cast<const std::byte*>(tokens.data()),
                        &label, &index});
      const std::vector<float> logits = nn::download(*backend_, network_.output());
      next = sample_token(std::span(logits).last(graph_.output().channels), !words.empty());
      if (next == nn::end_token) break;
      words.push_back(vocabulary_.word(next));
    }
    return data::join_words(words);
  }

 private:
  /// Taking the largest logit after adding Gumbel noise draws from the softmax.
  std::int32_t sample_token(std::span<const float> logits, bool may_end) {
    std::int32_t best = nn::first_word;
    double highest = -HUGE_VAL;
    for (std::int32_t token = may_end ? nn::end_token : nn::first_word; token < vocabulary_.size();
         ++token) {
      const double uniform = nn::random_uniform(scramble(arguments_.seed), draws_++) + 0x1p-25;
      const double score = logits[token] - arguments_.temperature * std::log(-std::log(uniform));
      if (token == nn::unknown_token || score <= highest) continue;
      best = token;
      highest = score;
    }
    return best;
  }

  const ChatArguments& arguments_;
  data::Vocabulary vocabulary_;
  nn::Graph graph_;
  /// The weights are read first, so that no network is allocated for sizes that they contradict.
  std::vector<float> weights_;
  std::unique_ptr<nn::Backend> backend_ = nn::make_cpu_backend(1);
  nn::Network network_;
  std::uint64_t draws_ = 0;
};

}  // namespace

void run_chat(const ChatArguments& arguments, std::istream& questions, std::ostream& answers,
              std::ostream& messages, bool prompts) {
  data::check_encoding(arguments.encoding);
  const auto warn = [&](const std::string& text) {
    messages << "warning: " << escape_controls(text) << '\n';
  };
  const train::StoredModel stored = open_chat_model(arguments.model);
  std::ranges::for_each(stored.warnings, warn);
  // A script that talks to a finished run gets nothing but the answers.
  if (!stored.choice.empty() && (prompts || stored.is_checkpoint)) {
    messages << escape_controls(stored.choice) << '\n';
  }
  Chatbot chatbot(stored, arguments);
  data::LineStream lines(questions, arguments.encoding, warn);
  while (true) {
    answers << (prompts ? "> " : "") << std::flush;
    const auto line = lines.next();
    if (!line) break;
    answers << escape_controls(chatbot.answer(*line)) << '\n';
  }
  if (prompts) answers << '\n';
}

}  // namespace roundel::tool
