// `roundel chat`: talks to a saved seq2seq model.
#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>

namespace roundel::tool {

struct ChatArguments {
  std::string model;       ///< A file, or a run's folder.
  double temperature = 0;  ///< 0 always takes the likeliest word.
  std::uint64_t seed = 0;
  std::optional<std::string> encoding;  ///< Of the questions.
};

/// Answers each line of `questions` with one. Throws data::InputError.
void run_chat(const ChatArguments& arguments, std::istream& questions, std::ostream& answers,
              std::ostream& messages, bool prompts);

}  // namespace roundel::tool
