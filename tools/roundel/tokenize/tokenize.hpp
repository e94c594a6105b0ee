// `roundel tokenize`: writes text as a token file in llm.c's format.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace roundel::tool {

struct TokenizeArguments {
  std::string model;
  std::vector<std::string> files;  ///< Each may also be a folder or a brace pattern.
  std::string out;
  bool force = false;
  std::optional<std::string> encoding = {};
};

/// Throws data::InputError, data::SystemError, or std::system_error if it cannot write.
void run_tokenize(const TokenizeArguments& arguments, std::ostream& results,
                  std::ostream& warnings);

}  // namespace roundel::tool
