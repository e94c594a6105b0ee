// The command lines of `roundel report` and `scale`, which run without MPI.
#pragma once

#include <CLI/CLI.hpp>
#include <iostream>
#include <string_view>

#include "roundel/report/report.hpp"
#include "roundel/scale/scale.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::tool {

class StudyCommands {
 public:
  explicit StudyCommands(CLI::App& app) {
    add_report(app);
    add_scale(app);
    add_predictions();
  }

  static bool has(std::string_view command) { return command == "report" || command == "scale"; }
  bool parsed() const { return report_->parsed() || scale_->parsed(); }

  /// Takes the words after --, and returns the exit status.
  int run(const std::vector<std::string>& train_flags) {
    int status = 0;
    if (report_->parsed()) {
      run_report(report_arguments_, std::cout);
    } else if (scale_->remaining_size() > 0) {
      throw data::InputError(scale_->remaining()[0],
                             "is not a flag of scale. Those of train go after --");
    } else {
      scale_arguments_.train_flags = train_flags;
      status = run_scale(scale_arguments_, std::cout);
    }
    if (!std::cout.flush()) throw std::runtime_error("cannot write to standard output");
    return status;
  }

 private:
  void add_report(CLI::App& app) {
    report_ = app.add_subcommand("report", "Write an HTML page about a run, or compare two runs.");
    report_->add_option("RUN_DIR", report_arguments_.folders, "The --out of a run, or of two")
        ->expected(1, 2)
        ->required();
    report_->add_option("--out", report_arguments_.out,
                        "Default: report.html in the run, or comparison.html in the second");
  }

  void add_scale(CLI::App& app) {
    ScaleArguments& arguments = scale_arguments_;
    scale_ = app.add_subcommand("scale", "Train at 1, 2, 4... ranks, and predict larger clusters.");
    scale_->allow_extras();
    scale_->footer(
        "Example: roundel scale --link 10Gbit/s -- --model resnet50 --data synthetic "
        "--batch-size 16");
    CLI::Option* from = scale_->add_option("--from", arguments.from,
                                           "Folders of finished runs, to use instead of training");
    scale_
        ->add_option("--ranks", arguments.ranks,
                     "Such as 1,2,6. Default: doubling up to Slurm's tasks, the GPUs or the cores")
        ->delimiter(',')
        ->check(CLI::Range(1, 1'000'000).description(""))
        ->excludes(from);
    scale_
        ->add_option("--launcher", arguments.launcher,
                     "Such as 'srun --mpi=pmix -n {ranks}'. Default: mpirun")
        ->excludes(from);
    scale_
        ->add_option("--program", arguments.program,
                     "Your own build of train. Default: the one beside this program")
        ->excludes(from);
    scale_
        ->add_option("--seconds", arguments.seconds,
                     "About how long a run trains, without --steps or --epochs. Default: 10")
        ->check([](const std::string& text) {
          return std::atof(text.c_str()) > 0 ? "" : "must be above 0";
        })
        ->excludes(from);
    scale_->add_option("--keep", arguments.keep, "Keep the runs in this folder, as ranks-N")
        ->excludes(from);
    scale_->add_flag("--json", arguments.json, "Print JSON instead of a table");
  }

  void add_predictions() {
    ScaleArguments& arguments = scale_arguments_;
    scale_->option_defaults()->group("Predictions");
    CLI::Option* link = scale_->add_option(
        "--link", arguments.link, "Predict nodes with this link, such as 1Gbit/s or 10GB/s");
    scale_->add_option("--nodes", arguments.nodes, "Default: 2,4,8,16")
        ->delimiter(',')
        ->check(CLI::Range(1, 100'000).description(""))
        ->needs(link);
    scale_
        ->add_option("--ranks-per-node", arguments.ranks_per_node,
                     "Default: the most that were measured on one")
        ->check(CLI::Range(1, 10'000).description(""))
        ->needs(link);
    scale_->add_option("--latency", arguments.latency, "One way. Default: " + arguments.latency)
        ->needs(link);
    scale_
        ->add_option("--core-rate", arguments.core_rate,
                     "How fast one core exchanges over TCP. Default: " + arguments.core_rate)
        ->needs(link);
    scale_
        ->add_flag("--spare-core", arguments.spare_core,
                   "Each rank has a core to spare for the exchange, as is assumed on GPUs")
        ->needs(link);
  }

  CLI::App* report_ = nullptr;
  CLI::App* scale_ = nullptr;
  ReportArguments report_arguments_;
  ScaleArguments scale_arguments_;
};

}  // namespace roundel::tool
