// The flags of `roundel pack`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/pack/pack.hpp"

namespace roundel::tool {

inline Action declare_pack(CLI::App& flags) {
  const auto args = std::make_shared<PackArguments>();
  flags
      .add_option("SOURCE", args->source,
                  "A folder with a folder of images for each class, or other data that train "
                  "reads")
      ->required();
  flags.add_option("TARGET", args->target, "A folder for train.rec and val.rec, or one .rec file")
      ->required();
  CLI::Option* resize =
      flags
          .add_option("--resize", args->resize,
                      "Shrink images to this shorter side. Default: keep them as they are")
          ->check(in_range(1, 65500));
  flags
      .add_option("--quality", args->quality,
                  "Of the JPEG images that are shrunk, 1 to 100. Default: 95")
      ->check(in_range(1, 100))
      ->needs(resize);
  add_encoding_flag(flags, args->encoding, "a list of class names");
  flags.add_flag("--force", args->force, "Replace files that are already there");
  return [args](const Invocation&) {
    run_pack(*args, std::cout, std::cerr);
    return 0;
  };
}

}  // namespace roundel::tool
