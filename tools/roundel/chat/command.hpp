// The flags of `roundel chat`.
#pragma once

#include <unistd.h>

#include "roundel/chat/chat.hpp"
#include "roundel/common/command.hpp"

namespace roundel::tool {

inline Action declare_chat(CLI::App& flags) {
  const auto args = std::make_shared<ChatArguments>();
  flags.add_option("MODEL", args->model, "A run's folder, model file or checkpoint")->required();
  flags
      .add_option("--temperature", args->temperature,
                  "Above 0, draw words at random. Default: the likeliest")
      ->check(in_range(0.0, 100.0));
  flags.add_option("--seed", args->seed, "Of those draws. Default: 0");
  add_encoding_flag(flags, args->encoding, "the questions");
  return [args](const Invocation&) {
    run_chat(*args, std::cin, std::cout, std::cerr, ::isatty(STDIN_FILENO) != 0);
    return 0;
  };
}

}  // namespace roundel::tool
