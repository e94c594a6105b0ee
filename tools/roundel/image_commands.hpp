// The command lines of `roundel pack`, `predict` and `chat`, which run without MPI.
#pragma once

#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <string_view>

#include "data/formats/printable.hpp"
#include "roundel/chat/chat.hpp"
#include "roundel/pack/pack.hpp"
#include "roundel/predict/predict.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {

class ImageCommands {
 public:
  explicit ImageCommands(CLI::App& app) {
    add_pack(app);
    add_predict(app);
    add_chat(app);
  }

  static bool has(std::string_view command) {
    return command == "pack" || command == "predict" || command == "chat";
  }
  bool parsed() const { return pack_->parsed() || predict_->parsed() || chat_->parsed(); }

  /// Returns the exit status.
  int run() const {
    try {
      if (pack_->parsed()) run_pack(pack_arguments_, std::cout, std::cerr);
      if (predict_->parsed()) run_predict(predict_arguments_, std::cout, std::cerr);
      if (chat_->parsed())
        run_chat(chat_arguments_, std::cin, std::cout, std::cerr, ::isatty(STDIN_FILENO) != 0);
      if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
      return 0;
    } catch (const data::InputError& error) {
      return fail(error, 2);
    } catch (const std::runtime_error& error) {
      return fail(error, 1);
    }
  }

 private:
  static int fail(const std::exception& error, int status) {
    std::cerr << "roundel: error: " << data::printable(error.what()) << std::endl;
    return status;
  }

  static void add_encoding(CLI::App& command, std::optional<std::string>& target,
                           const std::string& subject) {
    command.add_option("--encoding", target,
                       "Of " + subject + ". Default: UTF-8, or what a byte order mark says");
  }

  static CLI::Validator within(int least, int most) {
    return CLI::Range(least, most).description("");
  }

  void add_pack(CLI::App& app) {
    pack_ = app.add_subcommand("pack", "Write a data set as RecordIO, with its class names.");
    pack_
        ->add_option("SOURCE", pack_arguments_.source,
                     "A folder with a folder of images for each class, or other data that train "
                     "reads")
        ->required();
    pack_
        ->add_option("TARGET", pack_arguments_.target,
                     "A folder for train.rec and val.rec, or one .rec file")
        ->required();
    CLI::Option* resize =
        pack_
            ->add_option("--resize", pack_arguments_.resize,
                         "Shrink images to this shorter side. Default: keep them as they are")
            ->check(within(1, 65500));
    pack_
        ->add_option("--quality", pack_arguments_.quality,
                     "Of the JPEG images that are shrunk, 1 to 100. Default: 95")
        ->check(within(1, 100))
        ->needs(resize);
    add_encoding(*pack_, pack_arguments_.encoding, "a list of class names");
    pack_->add_flag("--force", pack_arguments_.force, "Replace files that are already there");
  }

  void add_predict(CLI::App& app) {
    PredictArguments& arguments = predict_arguments_;
    predict_ = app.add_subcommand("predict", "Classify JPEG and PNG images with a saved model.");
    predict_
        ->add_option("WEIGHTS", arguments.weights,
                     "A safetensors file from train, torchvision or timm, or a run's folder")
        ->required();
    predict_->add_option("IMAGE", arguments.images, "Image files, or folders to search for them")
        ->required();
    predict_->add_option("--top,-k", arguments.top, "How many classes to show. Default: 5")
        ->check(within(1, 1'000'000));
    predict_->add_flag("--json", arguments.json, "Print one line of JSON for each image");
    predict_->add_option("--classes", arguments.overrides.class_list,
                         "A text file with one class name a line. Default: the model's own names");
    add_encoding(*predict_, arguments.overrides.encoding, "that file");
    predict_->add_option("--model", arguments.overrides.model,
                         "The architecture. Default: recognised from the file");
    predict_
        ->add_option("--image-size", arguments.overrides.image_size,
                     "The side of the model's input. Default: as in training")
        ->check(within(1, 4096));
  }

  void add_chat(CLI::App& app) {
    chat_ = app.add_subcommand("chat", "Talk to a saved seq2seq model: a line in, a line out.");
    chat_->add_option("MODEL", chat_arguments_.model, "A run's folder, model file or checkpoint")
        ->required();
    chat_
        ->add_option("--temperature", chat_arguments_.temperature,
                     "Above 0, draw words at random. Default: the likeliest")
        ->check(CLI::Range(0.0, 100.0).description(""));
    chat_->add_option("--seed", chat_arguments_.seed, "Of those draws. Default: 0");
    add_encoding(*chat_, chat_arguments_.encoding, "the questions");
  }

  ChatArguments chat_arguments_;
  CLI::App* chat_ = nullptr;
  PackArguments pack_arguments_;
  PredictArguments predict_arguments_;
  CLI::App* pack_ = nullptr;
  CLI::App* predict_ = nullptr;
};

}  // namespace roundel::tool
