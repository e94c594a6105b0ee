// The flags of `roundel scale`.
#pragma once

#include "roundel/common/command.hpp"
#include "roundel/scale/scale.hpp"

namespace roundel::tool {

inline Action declare_scale(CLI::App& flags) {
  const auto args = std::make_shared<ScaleArguments>();
  flags.allow_extras();
  flags.footer(
      "Example: roundel scale --link 10Gbit/s -- --model resnet50 --data synthetic "
      "--batch-size 16");
  CLI::Option* from = flags.add_option("--from", args->from,
                                       "Folders of finished runs, to use instead of training");
  flags
      .add_option("--ranks", args->ranks,
                  "Such as 1,2,6. Default: doubling up to Slurm's tasks, the GPUs or the cores")
      ->delimiter(',')
      ->check(in_range(1, 1'000'000));
  flags.add_option("--launcher", args->launcher,
                   "Such as 'srun --mpi=pmix -n {ranks}'. Default: mpirun");
  flags.add_option("--program", args->program,
                   "Your own build of train. Default: the one beside this program");
  flags
      .add_option("--seconds", args->seconds,
                  "About how long a run trains, without --steps or --epochs. Default: 10")
      ->check([](const std::string& text) {
        return std::atof(text.c_str()) > 0 ? "" : "must be above 0";
      });
  flags.add_option("--keep", args->keep, "Keep the runs in this folder, as ranks-N");
  for (const char* name : {"--ranks", "--launcher", "--program", "--seconds", "--keep"}) {
    flags.get_option(name)->excludes(from);
  }
  flags.add_flag("--json", args->json, "Print JSON instead of a table");

  flags.option_defaults()->group("Predictions");
  CLI::Option* link = flags.add_option("--link", args->link,
                                       "Predict nodes with this link, such as 1Gbit/s or 10GB/s");
  flags.add_option("--nodes", args->nodes, "Default: 2,4,8,16")
      ->delimiter(',')
      ->check(in_range(1, 100'000));
  flags
      .add_option("--ranks-per-node", args->ranks_per_node,
                  "Default: the most that were measured on one")
      ->check(in_range(1, 10'000));
  flags.add_option("--latency", args->latency, "One way. Default: " + args->latency);
  flags.add_option("--core-rate", args->core_rate,
                   "How fast one core exchanges over TCP. Default: " + args->core_rate);
  flags.add_flag("--spare-core", args->spare_core,
                 "Each rank has a core to spare for the exchange, as is assumed on GPUs");
  for (const char* name :
       {"--nodes", "--ranks-per-node", "--latency", "--core-rate", "--spare-core"}) {
    flags.get_option(name)->needs(link);
  }

  return [args, &flags](const Invocation& invocation) {
    if (flags.remaining_size() > 0) {
      throw UsageError(flags.remaining()[0] +
                       ": is not a flag of scale. Those of train go after --");
    }
    args->train_flags = invocation.passed_on;
    return run_scale(*args, std::cout);
  };
}

}  // namespace roundel::tool
