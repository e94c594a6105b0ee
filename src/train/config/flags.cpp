#include "train/config/flags.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <array>
#include <limits>

#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "roundel/train/input_error.hpp"
#include "train/config/build_description.hpp"
#include "train/launch/time_limit.hpp"
#include "train/parallel/strategy.hpp"

namespace roundel::train {
namespace {

using data::InputError;
// CLI11's own conversion reads 010 as eight and lets "nan" through.
using data::to_number;
using Names = std::vector<std::string>;

/// In the order of the enumerations.
Names optimizer_names() { return {"sgd", "nesterov", "adam", "adamw"}; }
Names schedule_names() { return {"constant", "step", "cosine"}; }
Names precision_names() { return {"fp32", "bf16", "fp16"}; }

Names model_names() {
  Names names;
  for (const models::Model& model : offered_models()) names.emplace_back(model.name);
  return names;
}

std::string join(const Names& names, const char* separator) {
  std::string text;
  for (const std::string& name : names) text += (text.empty() ? "" : separator) + name;
  return text;
}

struct Interval {
  const char* wording;
  bool (*contains)(double);
};
constexpr Interval positive{"above 0", [](double value) { return value > 0 && value < 1e38; }};
constexpr Interval not_negative{"of at least 0",
                                [](double value) { return value >= 0 && value < 1e38; }};
constexpr Interval fraction{"of at least 0 and below 1",
                            [](double value) { return value >= 0 && value < 1 - 1e-7; }};

/// Recent versions of CLI11 would indent the flags further and break our lines again.
void lay_out_help(auto& formatter) {
  constexpr int flag_column = 28;
  formatter.column_width(flag_column);
  if constexpr (requires { formatter.long_option_alignment_ratio(0.0F); }) {
    formatter.long_option_alignment_ratio(2.5F / flag_column);  // Rounded down to two spaces.
    formatter.right_column_width(100);
    formatter.enable_description_formatting(false);
    formatter.enable_footer_formatting(false);
  }
}

class Parser {
 public:
  explicit Parser(const std::string& program)
      : app_("Trains a model on all the ranks of an MPI job, for example: mpirun -np 8 " + program +
                 "\nWith no flags it trains " + default_model().name + " on Fashion-MNIST.\n",
             program) {
    app_.option_defaults()->take_last();
    app_.allow_extras();
    lay_out_help(*app_.get_formatter());
    app_.set_help_flag("-h,--help", "Print this help and exit");
    app_.set_version_flag("--version", describe_build("roundel-train"),
                          "Print the version and what was built in, and exit");
  }

  void footer(const std::string& text) { app_.footer(text); }
  void group(const std::string& title) { app_.option_defaults()->group(title); }
  void toggle(const std::string& flag, bool& target, const std::string& help) {
    app_.add_flag(flag, target, help);
  }

  void path(const std::string& flag, const char* kind, std::optional<std::string>& target,
            const std::string& help) {
    add(flag, kind, help, [flag, kind, &target](const std::string& text) {
      if (text.empty())
        throw InputError(flag,
                         kind == std::string("NAME") ? "the name is empty" : "the path is empty");
      target = text;
    });
  }

  template <class Integer>
  void whole(const std::string& flag, std::optional<Integer>& target,
             std::type_identity_t<Integer> least, std::type_identity_t<Integer> most,
             const std::string& help) {
    add(flag, "N", help, [=, &target](const std::string& text) {
      target = to_number<Integer>(text);
      if (!target || *target < least || *target > most) {
        throw InputError(
            flag, fmt::format("'{}' is not a whole number from {} to {}", text, least, most));
      }
    });
  }

  void real(const std::string& flag, std::optional<double>& target, Interval interval,
            const std::string& help) {
    add(flag, "X", help, [=, &target](const std::string& text) {
      target = to_number<double>(text);
      if (!target || !interval.contains(*target)) {
        throw InputError(flag, fmt::format("'{}' is not a number {}", text, interval.wording));
      }
    });
  }

  void duration(const std::string& flag, std::optional<double>& target, const std::string& help) {
    add(flag, "TIME", help, [flag, &target](const std::string& text) {
      target = parse_seconds(text);
      if (!target) {
        throw InputError(
            flag, fmt::format("'{}' is not a time such as 90s, 30m, 4h, 2d or 3:30:00", text));
      }
    });
  }

  void choice(const std::string& flag, const Names& names, const std::string& help,
              const std::function<void(std::size_t)>& chosen = {}) {
    add(flag, "NAME", join(names, ", ") + ". " + help, [=](const std::string& text) {
      const auto found = std::find(names.begin(), names.end(), text);
      if (found == names.end()) {
        throw InputError(flag, fmt::format("'{}' is not available in this build, which has: {}",
                                           text, join(names, ", ")));
      }
      if (chosen) chosen(found - names.begin());
    });
  }

  /// Returns the answer to --help or --version, if one was asked for.
  std::string parse(Names arguments) {
    std::reverse(arguments.begin(), arguments.end());
    try {
      app_.parse(arguments);
    } catch (const CLI::CallForHelp&) {
      return app_.help();
    } catch (const CLI::CallForVersion& version) {
      return std::string(version.what()) + "\n";
    } catch (const CLI::ParseError& error) {
      throw InputError("command line", error.what());
    }
    if (const Names extra = app_.remaining(); !extra.empty()) {
      throw InputError(extra.front(), "is not a flag of this program; --help lists them");
    }
    return {};
  }

 private:
  void add(const std::string& flag, const char* kind, const std::string& help,
           const std::function<void(const std::string&)>& store) {
    const auto checked = [flag, store](const std::string& text) {
      if (text.starts_with("--")) throw InputError(flag, "needs a value before " + text);
      store(text);
    };
    app_.add_option_function<std::string>(flag, checked, help)->type_name(kind);
  }

  CLI::App app_;
};

constexpr int billion = 1'000'000'000;

void add_model_flags(Parser& parser, Flags& flags) {
  parser.group("Model");
  parser.choice("--model", model_names(), "Default: " + default_model().name,
                [&](std::size_t index) {
                  flags.model = &offered_models()[index];
                  flags.model_given = true;
                });
  parser.whole("--num-classes", flags.num_classes, 2, data::most_classes,
               "Outputs of the model. Default: as many classes as the data names or needs");
  parser.real("--dropout", flags.dropout, fraction,
              "Share dropped after each hidden dense layer, or before the last layer");
  parser.toggle("--sync-bn", flags.sync_bn,
                "Batch norm takes its statistics over all ranks, and over the whole\nglobal batch "
                "unless --accumulate splits it");
  parser.path("--init-from", "PATH", flags.init_from,
              "Start from the weights in a safetensors file or a run's folder");
}

void add_data_flags(Parser& parser, Flags& flags) {
  parser.group("Data");
  parser.path("--data", "PATH", flags.data,
              fmt::format("RecordIO, a folder of class folders, WebDataset shards, CIFAR, IDX,\n"
                          "safetensors, dialogues, or 'synthetic'.\nDefault: {}",
                          default_data));
  parser.path("--val-data", "PATH", flags.val_data,
              "Default: the validation part of --data, if it has one");
  parser.whole("--image-size", flags.image_size, 1, 4096,
               "Side of the model's input. IDX and safetensors must already have it");
  parser.path("--encoding", "NAME", flags.encoding,
              "Of the text files given. Default: UTF-8, or what a byte order mark says");
  parser.toggle("--no-shuffle", flags.no_shuffle, "Take the samples in file order");
  parser.toggle("--no-augment", flags.no_augment,
                "No random crops or flips of JPEG, PNG and CIFAR images");
}

void add_dialogue_flags(Parser& parser, Flags& flags) {
  const models::ModelOptions& usual = models::find_model("seq2seq")->usual;
  parser.group("For seq2seq");
  parser.whole("--hidden-size", flags.hidden_size, 1, max_hidden_size,
               fmt::format("Of the embeddings and the LSTMs. Default: {}", usual.hidden_size));
  parser.whole("--vocab-size", flags.vocab_size, nn::first_word + 1, data::most_classes,
               fmt::format("Most words, with 4 special tokens. Default: {}", usual.classes));
  parser.whole(
      "--max-tokens", flags.max_tokens, 2, max_sequence_length,
      fmt::format("Questions and answers are cut to this. Default: {}", usual.input.width));
  parser.whole("--max-conversations", flags.max_conversations, 1, billion,
               "Read only the first so many");
}

void add_step_flags(Parser& parser, Flags& flags) {
  parser.group("Steps");
  parser.whole("--global-batch", flags.global_batch, 1, billion,
               "Samples in a step, over all ranks; need not divide evenly");
  parser.whole("--batch-size", flags.batch_size, 1, 1 << 24,
               "Samples in a pass on each rank, instead of --global-batch");
  parser.whole("--accumulate", flags.accumulate, 1, 1 << 16,
               "Passes in a step: splits --global-batch, multiplies --batch-size");
  parser.whole("--epochs", flags.epochs, 1, 1'000'000, "Times to go through the data");
  parser.whole("--steps", flags.steps, 0, billion,
               "Stop at this step, whatever --epochs says; 0 only evaluates");
  parser.whole("--patience", flags.patience, 1, billion,
               "Stop early once the validation loss has not fallen for N epochs");
  parser.whole("--seed", flags.seed, 0, std::numeric_limits<std::uint64_t>::max(),
               "Seeds the weights, the order and dropout. Default: 0");
}

void add_optimizer_flags(Parser& parser, Flags& flags) {
  parser.group("Optimizer");
  parser.choice(
      "--optimizer", optimizer_names(), "The formulas are PyTorch's",
      [&](std::size_t index) { flags.optimizer = static_cast<nn::OptimizerKind>(index); });
  parser.real("--lr", flags.lr, not_negative, "Peak learning rate, used as given");
  parser.real("--momentum", flags.momentum, fraction, "For sgd and nesterov");
  parser.real("--weight-decay", flags.weight_decay, not_negative,
              "Applies to every parameter but the norms'");
  parser.real("--label-smoothing", flags.label_smoothing, fraction,
              "Share of each training target spread over all classes. Default: 0");
  parser.choice("--schedule", schedule_names(), "How the rate falls over --epochs",
                [&](std::size_t index) { flags.schedule = static_cast<nn::ScheduleKind>(index); });
  parser.real("--warmup-epochs", flags.warmup_epochs, not_negative,
              "Linear rise of the rate. Default: the recipe's, but at most a fifth\nof --epochs; "
              "with constant, 0");
  parser.real("--clip-norm", flags.clip_norm, positive, "Largest norm of the reduced gradient");
  parser.real("--clip-value", flags.clip_value, positive,
              "Largest size of each of its elements, after --clip-norm");
}

void add_exchange_flags(Parser& parser, Flags& flags) {
  parser.group("Exchange");
  parser.choice("--compress", {"none", "fp16", "bf16", "powersgd"},
                "Send gradients in half the bytes, or\nas low-rank factors",
                [&](std::size_t index) { flags.compression = static_cast<Compression>(index); });
  parser.whole("--powersgd-rank", flags.powersgd_rank, 1, 32,
               fmt::format("Higher is more exact and sends more. Default: {}",
                           ExchangeMethod().powersgd_rank));
  parser.whole("--local-steps", flags.local_steps, 0, billion,
               "Local SGD: update alone, and average the weights every N steps. 0 is off");
  parser.toggle("--adasum,!--no-adasum", flags.adasum,
                "Combine gradients by Adasum, at the rate of one rank's batch");
  parser.toggle("--shard-optimizer,!--no-shard-optimizer", flags.shard_optimizer,
                "Each rank updates, and keeps moments for, its share of the weights");
  parser.toggle("--autotune", flags.autotune,
                "Time bucket sizes and algorithms in the first steps; may affect rounding");
}

void add_run_flags(Parser& parser, Flags& flags) {
  parser.group("Run");
  parser.path("--out", "DIR", flags.out, "Folder for the results. Default: a new one under runs/");
  parser.choice("--device", {"auto", "cpu", "cuda"}, "Default: auto, a GPU if each rank has one",
                [&](std::size_t index) {
                  using enum DeviceChoice;
                  flags.device = std::array{automatic, cpu, cuda}[index];
                });
  parser.choice("--dtype", precision_names(), "What to compute in; weights stay fp32",
                [&](std::size_t index) { flags.precision = static_cast<nn::Precision>(index); });
  parser.toggle("--no-tf32", flags.no_tf32,
                "On a GPU, multiply in full fp32: slower, for comparisons");
  parser.toggle("--nondeterministic", flags.nondeterministic,
                "On a GPU, admit convolutions that may be faster but do not repeat");
  parser.whole("--threads", flags.threads, 1, 1024,
               "Threads of each rank. Default: its share of the cores");
  parser.path("--timeline", "FILE", flags.timeline, "Write a Chrome trace of all ranks");
}

void add_checkpoint_flags(Parser& parser, Flags& flags) {
  parser.group("Checkpoints");
  parser.toggle("--resume", flags.resume,
                "Continue from --out, or start afresh if it holds no checkpoint");
  parser.whole("--checkpoint-every", flags.checkpoint_every, 1, billion,
               "Save every N steps, as well as after each epoch");
  parser.duration("--checkpoint-interval", flags.checkpoint_interval,
                  "Save at least this often. Default: 10m");
  parser.whole("--keep-checkpoints", flags.keep_checkpoints, 1, billion,
               fmt::format("Keep the last N, and the best. Default: {}", default_kept_checkpoints));
  parser.duration("--time-limit", flags.time_limit,
                  "Save and exit with 75 before this has passed, as SIGUSR1 does");
}

std::string describe_recipes() {
  std::string text = "Default recipes:\n";
  for (const models::Model& model : offered_models()) {
    const models::Recipe& recipe = model.recipe;
    text += fmt::format(
        "  {}: --global-batch {} --epochs {} --optimizer {} --lr {} ({} with adam or adamw)\n"
        "       --momentum {} --weight-decay {} --schedule {} --warmup-epochs {}{}{}\n",
        model.name, recipe.global_batch, recipe.epochs, name_of(recipe.optimizer), recipe.sgd_rate,
        recipe.adam_rate, recipe.momentum, recipe.weight_decay, name_of(recipe.schedule),
        recipe.warmup_epochs,
        recipe.dropout > 0 ? fmt::format(" --dropout {}", recipe.dropout) : "",
        recipe.clip_norm ? fmt::format(" --clip-norm {}", *recipe.clip_norm) : "");
  }
  return text +
         "  The default rate of sgd and nesterov follows the global batch, but that of mlp, cnn "
         "and\n"
         "  seq2seq never grows. Without --sync-bn, ImageNet models take at most 32 samples in a "
         "pass.\n\n"
         "Exit status: 0 finished; 2 bad flags or input; 75 stopped on request, with a "
         "checkpoint;\n1 anything else.";
}

}  // namespace

Flags parse_flags(const std::string& program, std::vector<std::string> arguments) {
  Flags flags;
  Parser parser(program);
  add_model_flags(parser, flags);
  add_data_flags(parser, flags);
  add_dialogue_flags(parser, flags);
  add_step_flags(parser, flags);
  add_optimizer_flags(parser, flags);
  add_exchange_flags(parser, flags);
  add_run_flags(parser, flags);
  add_checkpoint_flags(parser, flags);
  parser.footer(describe_recipes());
  flags.arguments = std::move(arguments);
  flags.reply = parser.parse(flags.arguments);
  if (flags.reply.empty() && flags.batch_size && flags.global_batch) {
    throw InputError("--batch-size", "cannot be combined with --global-batch; give one of them");
  }
  if (flags.reply.empty() && flags.resume && !flags.out) {
    throw InputError("--resume", "needs --out, the folder of the run to continue");
  }
  return flags;
}

void check_flags_suit_model(const Flags& flags) {
  const auto refuse = [&](const char* flag, bool given) {
    if (given && !task_of(*flags.model).accepts_flag(flag))
      throw InputError(flag, fmt::format("does not apply to --model {}", flags.model->name));
  };
  refuse("--num-classes", flags.num_classes.has_value());
  refuse("--image-size", flags.image_size.has_value());
  refuse("--dropout", flags.dropout.value_or(0) > 0);
  refuse("--hidden-size", flags.hidden_size.has_value());
  refuse("--vocab-size", flags.vocab_size.has_value());
  refuse("--max-tokens", flags.max_tokens.has_value());
  refuse("--max-conversations", flags.max_conversations.has_value());
}

std::string name_of(nn::OptimizerKind optimizer) {
  return optimizer_names().at(static_cast<std::size_t>(optimizer));
}

std::string name_of(nn::Precision precision) {
  return precision_names().at(static_cast<std::size_t>(precision));
}

std::string name_of(nn::ScheduleKind schedule) {
  return schedule_names().at(static_cast<std::size_t>(schedule));
}

}  // namespace roundel::train
