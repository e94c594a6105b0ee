// `roundel chat`: talks to a saved seq2seq model.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

namespace roundel::tool {

struct ChatArguments {
  std::string model;       ///< This is a file of weights, or a run's folder.
  double temperature = 0;  ///< 0 means greedy decoding.
  std::uint64_t seed = 0;
  std::optional<std::string> encoding;  ///< This is the encoding of the questions.
};

/// Answers each line of `questions` with one. Throws data::InputError.
void run_chat(const ChatArguments& arguments, std::istream& questions, std::ostream& answers,
              std::ostream& messages, bool prompts);

}  // namespace roundel::tool
