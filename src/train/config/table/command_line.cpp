#include "train/config/table/command_line.hpp"

#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>
#include <algorithm>
#include <map>

#include <oneapi/dnnl/dnnl.h>
#include "packaging/gpu_versions.hpp"
#include "packaging/mpi_version.hpp"
#include "roundel/train/input_error.hpp"
#include "train/config/table/build_description.hpp"

namespace roundel::train {
namespace {

using data::InputError;

std::string describe_recipes() {
  std::string text = "Default recipes:\n";
  for (const models::Model& model : available_models()) {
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
         "pass.\n"
         "  Language models have a recipe each for pretraining, fine-tuning and LoRA, which a run "
         "prints.\n\n"
         "Exit status: 0 finished; 2 bad flags or input; 75 stopped on request, with a "
         "checkpoint;\n1 anything else.";
}

/// Keeps recent versions of CLI11 from indenting the flags further and wrapping the lines again.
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

}  // namespace

std::string describe_build(const std::string& program) {
  const dnnl_version_t& onednn = *dnnl_version();
  return fmt::format("{} {}\nMPI: {}\noneDNN: {}.{}.{}\nCUDA: {}\nNCCL: {}\ncuDNN: {}", program,
                     ROUNDEL_VERSION, name_of_loaded_mpi(), onednn.major, onednn.minor,
                     onednn.patch, ROUNDEL_CUDA_VERSION, ROUNDEL_NCCL_VERSION,
                     ROUNDEL_CUDNN_VERSION);
}

void check_combination(const Flags& flags) {
  if (flags.batch_size && flags.global_batch) {
    throw InputError("--batch-size", "cannot be combined with --global-batch; give one of them");
  }
  if (flags.warmup_steps && flags.warmup_epochs) {
    throw InputError("--warmup-steps", "cannot be combined with --warmup-epochs; give one of them");
  }
  if (flags.zero == 0 && flags.shard_optimizer) {
    throw InputError("--zero 0", "contradicts --shard-optimizer; give one of them");
  }
  if (flags.resume && !flags.out) {
    throw InputError("--resume", "needs --out, the folder of the run to continue");
  }
}

CommandLine parse_command_line(const std::string& program, std::vector<std::string> arguments) {
  CLI::App app("Trains a model on all the ranks of an MPI job, for example: mpirun -np 8 " +
                   program + "\nWith no flags it trains " + default_model().name +
                   " on Fashion-MNIST.\n",
               program);
  app.option_defaults()->take_last();
  app.allow_extras();
  lay_out_help(*app.get_formatter());
  app.set_help_flag("-h,--help", "Print this help and exit");
  app.set_version_flag("--version", describe_build("roundel-train"),
                       "Print the version and what was built in, and exit");
  app.footer(describe_recipes());

  Flags flags;
  const std::vector<Setting> table = setting_table();
  std::map<const Setting*, bool> switches;
  for (const Setting& row : table) {
    app.option_defaults()->group(row.group);
    if (row.is_switch()) {
      app.add_flag(row.is_negatable ? row.flag + ",!" + row.negation() : row.flag, switches[&row],
                   row.describe());
      continue;
    }
    const auto store = [&](const std::string& text) {
      if (text.starts_with("--")) throw InputError(row.flag, "needs a value before " + text);
      row.parse(flags, text);
    };
    CLI::Option* option = app.add_option_function<std::string>(row.flag, store, row.describe());
    option->type_name(row.placeholder);
    // A second --freeze must add to the first, and not drop it in silence.
    if (row.placeholder == "PATTERN") option->join(',');
  }

  std::reverse(arguments.begin(), arguments.end());
  try {
    app.parse(arguments);
  } catch (const CLI::CallForHelp&) {
    return {flags, app.help()};
  } catch (const CLI::CallForVersion& version) {
    return {flags, std::string(version.what()) + "\n"};
  } catch (const CLI::ParseError& error) {
    throw InputError("command line", error.what());
  }
  if (const auto extra = app.remaining(); !extra.empty()) refuse_unknown_flag(extra.front());
  for (const auto& [row, is_on] : switches) {
    if (app.count(row->flag) > 0) row->parse(flags, is_on ? "true" : "false");
  }

  if (!flags.config) check_combination(flags);
  return {flags, ""};
}

}  // namespace roundel::train
