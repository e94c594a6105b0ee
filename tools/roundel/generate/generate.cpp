#include "roundel/generate/generate.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <ostream>
#include <utility>

#include "data/formats/text_file.hpp"
#include "data/language/hub_cache.hpp"
#include "roundel/generate/generator.hpp"
#include "roundel/generate/trained_model.hpp"

namespace roundel::tool {
namespace {

using Tokens = std::vector<std::int32_t>;

/// A chat keeps at most this many tokens, since the cache is allocated whole.
constexpr int max_chat_context = 4096;

/// Prints a model's bytes. A token may end inside a character, and must not drive the terminal.
class TextPrinter {
 public:
  explicit TextPrinter(std::ostream& stream) : stream_(stream) {}

  /// Holds back the bytes of a last character, until the next one begins or it is whole.
  void print(const std::string& bytes) {
    text_ += bytes;
    if (data::is_utf8(std::string_view(text_).substr(printed_))) return print_up_to(text_.size());
    const auto continues = [](char byte) { return (static_cast<unsigned>(byte) & 0xc0U) == 0x80U; };
    std::size_t last = text_.size() - 1;
    while (last > printed_ && continues(text_[last])) --last;
    print_up_to(last);
  }

  /// Ends the line, and returns all the text.
  std::string finish() {
    print_up_to(text_.size());
    stream_ << '\n' << std::flush;
    return data::replace_invalid(text_);
  }

 private:
  void print_up_to(std::size_t end) {
    const std::string piece =
        data::replace_invalid(std::string_view(text_).substr(printed_, end - printed_));
    for (std::string_view rest = piece; !rest.empty();) {
      const std::size_t space = std::min(rest.find_first_of("\n\t"), rest.size());
      stream_ << escape_controls(rest.substr(0, space)) << rest.substr(space, 1);
      rest.remove_prefix(std::min(space + 1, rest.size()));
    }
    printed_ = end;
    stream_.flush();
  }

  std::ostream& stream_;
  std::string text_;
  std::size_t printed_ = 0;
};

/// A model with its tokenizer.
class Writer {
 public:
  Writer(const GenerateArguments& arguments, std::ostream& messages)
      : arguments_(arguments),
        messages_(messages),
        model_(open_trained_model(arguments.model, messages)),
        tokenizer_(data::BpeTokenizer::open(arguments.tokenizer
                                                ? data::find_model_folder(*arguments.tokenizer)
                                                : model_.tokenizer_folder())) {
    for (const auto& [name, contents] : model_.config_files()) {
      const Tokens tokens = models::read_end_tokens(contents, model_.folder + "/" + name);
      end_tokens_.insert(end_tokens_.end(), tokens.begin(), tokens.end());
    }
  }

  const data::BpeTokenizer& tokenizer() const { return tokenizer_; }
  int max_positions() const { return model_.config.max_positions; }

  void load(std::int64_t wanted_context) {
    context_ = static_cast<int>(std::min<std::int64_t>(wanted_context, max_positions()));
    generator_ =
        std::make_unique<Generator>(model_, context_, tokenizer_.size(), arguments_.sampling);
  }

  /// Prints and returns the text that follows `tokens`, of which there are at most the context.
  std::string continue_text(Tokens tokens, std::ostream& stream) {
    if (std::ranges::max(tokens) >= model_.config.vocab_size) {
      throw data::InputError(model_.name,
                             fmt::format("has {} tokens, but its tokenizer gave token {}",
                                         model_.config.vocab_size, std::ranges::max(tokens)));
    }
    TextPrinter printer(stream);
    bool has_slid = false;
    for (int count = 0; count < arguments_.max_new_tokens && stream; ++count) {
      // Positions are absolute, so a full window is computed anew from its later half.
      if (std::ssize(tokens) > context_) {
        tokens.erase(tokens.begin(), tokens.end() - (context_ + 1) / 2);
        has_slid = true;
      }
      tokens.push_back(generator_->next_token(tokens));
      if (std::ranges::count(end_tokens_, tokens.back()) > 0) break;
      if (!tokenizer_.is_special(tokens.back())) printer.print(tokenizer_.decode(tokens.back()));
    }
    std::string text = printer.finish();
    if (has_slid)
      messages_ << fmt::format("note: the model saw only the last {} tokens or fewer\n", context_);
    return text;
  }

 private:
  const GenerateArguments& arguments_;
  std::ostream& messages_;
  models::LanguageModel model_;
  data::BpeTokenizer tokenizer_;
  Tokens end_tokens_{tokenizer_.eos()};
  int context_ = 0;
  std::unique_ptr<Generator> generator_;
};

}  // namespace

void run_generate(const GenerateArguments& arguments, std::ostream& text, std::ostream& messages) {
  if (!data::is_utf8(arguments.prompt)) throw data::InputError("--prompt", "is not UTF-8");
  Writer writer(arguments, messages);
  Tokens tokens = writer.tokenizer().prefix();
  std::ranges::copy(writer.tokenizer().encode(arguments.prompt), std::back_inserter(tokens));
  // In training, a document begins after the end of the one before.
  if (tokens.empty() && writer.tokenizer().eos() >= 0) tokens.push_back(writer.tokenizer().eos());
  if (tokens.empty()) throw data::InputError("--prompt", "is empty, but this model needs a start");
  if (std::ssize(tokens) > writer.max_positions()) {
    throw data::InputError("--prompt", fmt::format("has {} tokens, but the model allows at most {}",
                                                   tokens.size(), writer.max_positions()));
  }
  writer.load(std::ssize(tokens) + arguments.max_new_tokens);
  writer.continue_text(std::move(tokens), text);
}

void run_language_chat(const GenerateArguments& arguments, std::istream& questions,
                       std::ostream& answers, std::ostream& messages, bool prompts) {
  const auto warn = [&](const std::string& text) {
    messages << "warning: " << escape_controls(text) << '\n';
  };
  if (arguments.system && !data::is_utf8(*arguments.system))
    throw data::InputError("--system", "is not UTF-8");
  data::LineStream lines(questions, arguments.encoding, warn);
  Writer writer(arguments, messages);
  if (!writer.tokenizer().has_chat_template()) {
    throw data::InputError(arguments.model, "has no chat template. Use roundel generate");
  }
  const data::ChatTemplate chat_template = writer.tokenizer().chat_template();
  const int context = std::min(max_chat_context, writer.max_positions());
  const int room = std::max(context - arguments.max_new_tokens, context / 2);
  writer.load(context);

  std::vector<data::Message> chat;
  if (arguments.system) chat.push_back({"system", *arguments.system});
  const auto first_turn = std::ssize(chat);
  const auto encode = [&](const std::vector<data::Message>& turns) {
    return writer.tokenizer().encode(chat_template.render(turns, /*add_generation_prompt=*/true));
  };
  while (answers << (prompts ? "> " : "") << std::flush) {
    const std::optional<std::string> line = lines.next();
    if (!line) break;
    if (data::trimmed(*line).empty()) continue;
    std::vector<data::Message> kept = chat;
    kept.push_back({"user", *line});
    Tokens tokens = encode(kept);
    for (; std::ssize(tokens) > room && std::ssize(kept) > first_turn + 1; tokens = encode(kept)) {
      kept.erase(kept.begin() + first_turn, kept.begin() + first_turn + 2);
    }
    if (tokens.empty() || std::ssize(tokens) > room) {
      warn(fmt::format("that line comes to {} tokens with the template, and must be from 1 to {}",
                       tokens.size(), room));
      continue;
    }
    if (kept.size() <= chat.size()) warn("the chat is too long, so its oldest turns are left out");
    chat = std::move(kept);
    chat.push_back({"assistant", writer.continue_text(std::move(tokens), answers)});
  }
  if (prompts) answers << '\n';
}

}  // namespace roundel::tool
