// The flags of `roundel bench`.
#pragma once

#include "roundel/bench/bench.hpp"
#include "roundel/common/command.hpp"

namespace roundel::tool {

inline Action declare_bench(CLI::App& flags) {
  const auto args = std::make_shared<BenchArguments>();
  flags
      .add_option("CASE", args->cases,
                  "A number of bytes; COUNTxBYTES, for many tensors that each rank submits in its "
                  "own shuffled order; a model, for its gradient tensors in fp32 (" +
                      model_names() +
                      "); or idle, for the processor time that an idle context uses")
      ->required();
  flags.add_flag("--own-buffers", args->own_buffers,
                 "Use the caller's memory instead of the library's");
  flags.add_flag("--json", args->json, "Print one line of JSON for each case");
  return [args](const Invocation& invocation) {
    Context context(MPI_COMM_WORLD, tool_options());
    try {
      run_bench(context, *args);
    } catch (const UsageError& error) {
      // An exception that unwound the context would abort it instead of closing it.
      return refuse(invocation.is_root, error.what());
    }
    context.close();
    return 0;
  };
}

}  // namespace roundel::tool
