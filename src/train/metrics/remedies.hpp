// Chooses the flags that the speed verdict may advise: those that fit the task, are not in use yet,
// and can be combined with those that are.
#pragma once

#include "roundel/profile.hpp"
#include "train/config/flags.hpp"
#include "train/config/settings.hpp"
#include "train/tasks/inputs.hpp"

namespace roundel::train {

inline Remedies remedies_for(const Flags& flags, const Settings& settings, const Inputs& inputs) {
  const ExchangeMethod& exchange = settings.exchange;
  const bool averages_gradients = !exchange.adasum && exchange.local_steps == 0;
  Remedies remedies{std::nullopt, std::nullopt, "with a larger batch", "", std::nullopt};

  if (inputs.is_own) {
    remedies.decode_less = "";
  } else if (inputs.framing) {
    const bool is_packed = inputs.training->source().ends_with(".rec");
    remedies.decode_less = is_packed ? "with smaller images" : "roundel pack --resize";
  }
  if (averages_gradients && exchange.compression == Compression::none) {
    remedies.send_less =
        exchange.sharded ? "--compress bf16" : "--compress bf16, --compress powersgd";
  }
  if (averages_gradients && !exchange.sharded && exchange.compression != Compression::powersgd) {
    remedies.shard_optimizer = "--shard-optimizer";
  }
  // --accumulate enlarges the global batch only together with --batch-size.
  if (!flags.batch_size && !flags.global_batch) {
    remedies.send_less_often = remedies.larger_batch = "--batch-size";
  } else if (flags.batch_size && !flags.accumulate && settings.passes == 1) {
    remedies.send_less_often = remedies.larger_batch = "--accumulate";
  }
  if (exchange.local_steps > 0) remedies.send_less_often = "with more steps between averagings";
  return remedies;
}

}  // namespace roundel::train
