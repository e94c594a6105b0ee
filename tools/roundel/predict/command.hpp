// The flags of `roundel predict`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/predict/predict.hpp"

namespace roundel::tool {

inline Action declare_predict(CLI::App& flags) {
  const auto args = std::make_shared<PredictArguments>();
  flags
      .add_option("WEIGHTS", args->weights,
                  "A safetensors file from train, torchvision or timm, or a run's folder")
      ->required();
  flags.add_option("IMAGE", args->images, "Image files, or folders to search for them")->required();
  flags.add_option("--top,-k", args->top, "How many classes to show. Default: 5")
      ->check(in_range(1, 1'000'000));
  flags.add_flag("--json", args->json, "Print one line of JSON for each image");
  flags.add_option("--classes", args->overrides.class_list,
                   "A text file with one class name a line. Default: the model's own names");
  add_encoding_flag(flags, args->overrides.encoding, "that file");
  flags.add_option("--model", args->overrides.model,
                   "The architecture. Default: recognised from the file");
  flags
      .add_option("--image-size", args->overrides.image_size,
                  "The side of the model's input. Default: as in training")
      ->check(in_range(1, 4096));
  return [args](const Invocation&) {
    run_predict(*args, std::cout, std::cerr);
    return 0;
  };
}

}  // namespace roundel::tool
