// The `roundel` command.
#include <mpi.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <iostream>
#include <thread>

#include "data/formats/printable.hpp"
#include "roundel/bench/bench.hpp"
#include "roundel/bench/gradient_sizes.hpp"
#include "roundel/doctor/doctor.hpp"
#include "roundel/image_commands.hpp"
#include "roundel/run/relaunch.hpp"
#include "roundel/study_commands.hpp"
#include "train/config/build_description.hpp"
#include "train/launch/openmp_binding.hpp"

namespace {

using namespace roundel::tool;

constexpr int failed = 1;
constexpr int bad_input = 2;

/// Messages quote the names of users' files, which must not forge a line or drive the terminal.
void print_error(const std::string& cause, const std::string& place = "") {
  std::cerr << "roundel: error" + place + ": " + roundel::data::printable(cause) + "\n";
}

int refuse(bool speaks, const std::string& cause) {
  if (speaks) print_error(cause);
  return bad_input;
}

/// These commands have nothing to save, and nothing in them takes long.
roundel::Options tool_options() {
  roundel::Options options;
  options.timeout = std::chrono::minutes(5);
  options.on_failure = [](const roundel::Failure& failure) {
    // The rank that found the fault speaks first.
    if (!failure.found_here) std::this_thread::sleep_for(std::chrono::seconds(2));
    std::_Exit(failed);
  };
  return options;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", roundel::train::describe_build("roundel"));
    app_.require_subcommand(0, 1);
    bench_
        ->add_option(
            "CASE", bench_arguments_.cases,
            "A number of bytes; COUNTxBYTES, for many tensors that each rank submits in its "
            "own shuffled order; a model, for its gradient tensors in fp32 (" +
                CLI::detail::join(benchmark_models(), ", ") +
                "); or idle, for the processor time that an idle context uses")
        ->required();
    bench_->add_flag("--own-buffers", bench_arguments_.own_buffers,
                     "Use the caller's memory instead of the library's");
    bench_->add_flag("--json", bench_arguments_.json, "Print one line of JSON for each case");

    doctor_->add_flag("--json", doctor_json_, "Print JSON instead of tables");
    doctor_->footer(
        "Exit status: 0 no faults; 1 faults; 2 bad flags, or a launch that cannot work.");

    run_->add_option("--restarts", run_arguments_.restarts,
                     "How many times in a row without a newer checkpoint. Default: 3")
        ->check(CLI::Range(0, 1'000'000).description(""));
    run_->add_option("--pause", run_arguments_.pause_seconds,
                     "Seconds before the first restart, doubling up to a minute. Default: 1")
        ->check(CLI::Range(0.0, 86400.0).description(""));
    run_->allow_extras();
    run_->footer(
        "Example: roundel run --restarts 5 -- mpirun -np 8 train --out runs/a\n"
        "Status 2 (bad input) and 75 (stopped on request) are passed on, not retried.\n"
        "Ctrl-C saves and stops the job. A second Ctrl-C quits at once.");
  }

  /// Every rank sees the same arguments, so only the one that `speaks` prints help or complaints.
  int run(std::vector<std::string> words, bool speaks) {
    std::vector<std::string> passed_on;
    if (!words.empty() && (words[0] == "run" || words[0] == "scale")) {
      // Another program's words are not for the parser, which would split some and claim others.
      const auto dashes = std::ranges::find(words, "--");
      if (dashes != words.end()) passed_on.assign(dashes + 1, words.end());
      words.erase(dashes, words.end());
    }
    try {
      app_.parse(std::vector(words.rbegin(), words.rend()));
      if (bench_->parsed()) return bench(speaks);
      if (doctor_->parsed()) return run_doctor(tool_options(), doctor_json_) ? 0 : failed;
      if (images_.parsed()) return images_.run();
      if (studies_.parsed()) return studies_.run(passed_on);
      if (!run_->parsed()) throw BadInput("a command is needed. See roundel --help.");
      if (run_->remaining_size() > 0) {
        throw BadInput("run does not take " + run_->remaining()[0] +
                       ". The launcher's command goes after --");
      }
      run_arguments_.command = passed_on;
      return run_with_restarts(run_arguments_);
    } catch (const CLI::Success& request) {
      return speaks ? app_.exit(request) : 0;
    } catch (const CLI::ParseError& error) {
      return refuse(speaks, std::string(error.what()) + ". See roundel --help.");
    } catch (const BadInput& error) {
      return refuse(speaks, error.what());
    } catch (const roundel::data::InputError& error) {
      return refuse(speaks, error.what());
    } catch (const roundel::SettingError& error) {
      return refuse(speaks, error.what());
    }
  }

 private:
  int bench(bool speaks) const {
    roundel::Context context(MPI_COMM_WORLD, tool_options());
    try {
      run_bench(context, bench_arguments_);
    } catch (const BadInput& error) {
      return refuse(speaks, error.what());  // Here, so that the context closes instead of aborting.
    }
    context.close();
    return 0;
  }

  BenchArguments bench_arguments_;
  RunArguments run_arguments_;
  bool doctor_json_ = false;
  CLI::App app_{"Tools for Roundel, the data-parallel trainer.", "roundel"};
  CLI::App* bench_ = app_.add_subcommand(
      "bench", "Time allreduce beside MPI_Allreduce and check the sums. Run it under mpirun.");
  CLI::App* doctor_ = app_.add_subcommand(
      "doctor", "Check hosts, cores, GPUs, versions and bandwidth. Launch it as you launch train.");
  CLI::App* run_ = app_.add_subcommand(
      "run", "Run the launcher's command after --, and resume the job if it fails.");
  ImageCommands images_{app_};
  StudyCommands studies_{app_};
};

int run_without_mpi(const std::vector<std::string>& words) {
  try {
    return CommandLine().run(words, /*speaks=*/true);
  } catch (const std::exception& error) {
    print_error(error.what());  // A data::SystemError ends here too: the input may well be sound.
    return failed;
  }
}

int run_with_mpi(const std::vector<std::string>& words) {
  roundel::train::undo_openmp_binding();
  int rank = roundel::launcher_rank();
  try {
    roundel::start_mpi(reporting_failed_start(tool_options(), words));
  } catch (const roundel::SettingError& error) {
    // srun may kill the first task as soon as another exits.
    if (rank != 0) std::this_thread::sleep_for(std::chrono::seconds(1));
    return refuse(rank == 0, error.what());
  }
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  int status = failed;
  try {
    status = CommandLine().run(words, rank == 0);
  } catch (const std::exception& error) {
    print_error(error.what(), " on rank " + std::to_string(rank));
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  std::cout.flush();
  const roundel::CallDeadline deadline("in MPI_Finalize for the other ranks", tool_options());
  MPI_Finalize();
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  // A launcher cannot be started from a process that has started MPI.
  const bool is_local = !words.empty() && (words[0] == "run" || ImageCommands::has(words[0]) ||
                                           StudyCommands::has(words[0]));
  return is_local ? run_without_mpi(words) : run_with_mpi(words);
}
