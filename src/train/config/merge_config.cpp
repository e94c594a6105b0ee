#include "train/config/merge_config.hpp"

#include "roundel/train/input_error.hpp"
#include "train/config/settings.hpp"
#include "train/config/table/command_line.hpp"
#include "train/config/table/config_file.hpp"

namespace roundel::train {
namespace {

bool has_conflicting_methods(const Flags& flags) {
  try {
    exchange_method_of(flags).check();
    return false;
  } catch (const data::InputError&) {
    return true;
  }
}

/// Handles the settings that exclude one another only at some values.
void drop_what_conflicts(const Flags& given, Flags& flags) {
  if (given.lr && flags.min_lr > given.lr) flags.min_lr = given.min_lr;
  if (!given.model->weights.empty()) flags.init_from = given.init_from;
  if (given.data || given.label_columns) flags.num_classes = given.num_classes;
  if (given.val_split > 0) flags.val_data = given.val_data;
  if (given.augment) flags.no_augment = given.no_augment;
  if (given.no_augment) flags.augment = given.augment;
  if (given.loss && given.loss != nn::Loss::cross_entropy)
    flags.label_smoothing = given.label_smoothing;
  if (given.lora_rank == 0) flags.lora_alpha = given.lora_alpha;
  if (!exchange_method_of(given).describe().empty() && has_conflicting_methods(flags)) {
    flags.compression = given.compression;
    flags.adasum = given.adasum;
    flags.zero = given.zero;
    flags.shard_optimizer = given.shard_optimizer;
    flags.local_steps = given.local_steps;
  }
}

}  // namespace

Flags merge_config(const Flags& given, const std::string& text) {
  const std::vector<Setting> table = setting_table();
  Flags flags = given;
  for (const ConfigEntry& entry : parse_config_file(given.config.value_or(""), text, table)) {
    const Setting& row = *entry.row;
    // A resumed run derives its floor anew from another --lr, but a file's floor was chosen.
    const bool is_replaced = given.was_given(row.overridden_by) && row.flag != "--min-lr";
    if (!given.was_given(row.flag) && !is_replaced) entry.store_in(flags);
  }
  drop_what_conflicts(given, flags);
  check_combination(flags);
  return flags;
}

}  // namespace roundel::train
