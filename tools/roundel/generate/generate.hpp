// `roundel generate`, and `roundel chat` with a language model. Both print text as it is made.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

namespace roundel::tool {

struct Sampling {
  double temperature = 0;  ///< 0 means greedy decoding.
  std::uint64_t seed = 0;
  int top_k = 0;  ///< 0 keeps every token.
  double top_p = 1;
};

struct GenerateArguments {
  std::string model;
  Sampling sampling;
  int max_new_tokens = 256;
  std::optional<std::string> tokenizer;
  std::string prompt;                   ///< Only `generate` has this.
  std::optional<std::string> system;    ///< Only `chat` has these two.
  std::optional<std::string> encoding;  ///< This is the encoding of the questions.
};

/// These throw data::InputError.
void run_generate(const GenerateArguments& arguments, std::ostream& text, std::ostream& messages);
void run_language_chat(const GenerateArguments& arguments, std::istream& questions,
                       std::ostream& answers, std::ostream& messages, bool prompts);

}  // namespace roundel::tool
