// The `train` program: it starts MPI, reads the flags, prepares the run, trains, and turns whatever
// ends the job into an exit status.
#include <fmt/core.h>

#include <cstdio>
#include <filesystem>
#include <optional>
#include <thread>

#include "data/formats/scan_progress.hpp"
#include "data/formats/text_file.hpp"
#include "nn/backend/cuda_backend.hpp"
#include "roundel/errors.hpp"
#include "roundel/launch.hpp"
#include "train/config/merge_config.hpp"
#include "train/config/table/additions.hpp"
#include "train/config/table/command_line.hpp"
#include "train/config/table/config_file.hpp"
#include "train/launch/console.hpp"
#include "train/launch/cpu_allocation.hpp"
#include "train/launch/job_end.hpp"
#include "train/launch/signals.hpp"
#include "train/training_loop.hpp"

namespace roundel::train {
namespace {

/// A timeline inside --out is opened before the run creates that folder, so it is created here. A
/// failure is reported when the timeline is opened.
void make_room_for_timeline(const Flags& flags) {
  namespace fs = std::filesystem;
  if (!flags.timeline || !flags.out) return;
  const CallDeadline deadline("for --out " + *flags.out + " to be created",
                              on_failure(end_job_after));
  std::error_code ignored;
  const auto normal = [&](const fs::path& folder) {
    return (fs::absolute(folder, ignored) / "").lexically_normal();
  };
  if (normal(fs::path(*flags.timeline) / "..") == normal(*flags.out))
    fs::create_directories(*flags.out, ignored);
}

/// Returns rank 0's text on every rank. It serves before there is a context.
std::string broadcast_text(std::string text) {
  auto size = static_cast<int>(text.size());
  MPI_Bcast(&size, 1, MPI_INT, 0, MPI_COMM_WORLD);
  text.resize(size);
  MPI_Bcast(text.data(), size, MPI_CHAR, 0, MPI_COMM_WORLD);
  return text;
}

/// This loop is never destroyed, because a stuck thread still uses it.
TrainingLoop* stalled_loop = nullptr;

/// Owns what talks to other ranks, so that none of it is destroyed by an exception on its way out.
/// That would fail the other ranks before this one had said why.
class Job {
 public:
  Job() { MPI_Comm_rank(MPI_COMM_WORLD, &rank_); }

  int run(int argc, char** argv, int terminal_columns) {
    try {
      const Flags flags = read_flags(argc, argv);
      Context& context = start_context(flags);
      FileDeadline::start_watching(context);
      if (rank_ == 0 && !flags.threads && !context.binding_hint().empty()) {
        warn(context, context.binding_hint());
      }
      int status = 0;
      try {
        std::optional<data::ScanProgressDisplay> scan_progress;
        if (rank_ == 0) scan_progress.emplace(print_progress, terminal_columns);
        loop_ = std::make_unique<TrainingLoop>(context, flags, prepare(context, flags),
                                               terminal_columns);
        loop_->run();
      } catch (const JobEnded& ended) {
        status = ended.status;
      }
      close_loop(flags);
      FileDeadline::stop_watching();
      context.close();
      return status;
    } catch (const JobEnded& ended) {
      return ended.status;
    } catch (const std::bad_alloc&) {
      abort(
          "out of memory. Try a smaller batch, --accumulate, --recompute, --zero 3, or fewer ranks "
          "on each node");
    } catch (const nn::OutOfGpuMemory& error) {
      abort(std::string(error.what()) +
            ". Try a smaller batch, --accumulate to split it, --recompute, or --zero 3 on several "
            "GPUs; nvidia-smi shows what else uses this one");
    } catch (const Error& error) {
      abort(error.what());  // The library has made its names printable, and may use several lines.
    } catch (const std::exception& error) {
      abort(escape_controls(error.what()));
    }
  }

 private:
  Flags read_flags(int argc, char** argv) const {
    const CallDeadline deadline(
        "at start-up for every rank to read its flags. If the hosts cannot reach each other, name "
        "their common network in OMPI_MCA_btl_tcp_if_include",
        on_failure(end_job_after));
    CommandLine command_line;
    on_all_ranks(nullptr, [&] {
      command_line = parse_command_line(argv[0], {argv + 1, argv + argc});
      data::check_retry_setting();
    });
    const int replier = first_rank_where(!command_line.reply.empty());
    if (replier < 0) return with_config(command_line.flags);
    if (replier == rank_) {
      std::fputs(command_line.reply.c_str(), stdout);
      std::fflush(stdout);
    }
    throw JobEnded{0};
  }

  /// Rank 0 reads the file for all ranks that name the same one, so it need not be on their hosts.
  Flags with_config(Flags flags) const {
    if (first_rank_where(flags.config.has_value()) < 0) return flags;
    const std::string roots_path = broadcast_text(flags.config.value_or(""));
    std::string text;
    on_all_ranks(nullptr, [&] {
      if (flags.config && (rank_ == 0 || flags.config != roots_path))
        text = data::read_text(*flags.config, max_config_bytes);
    });
    const std::string roots_text = broadcast_text(text);
    on_all_ranks(nullptr, [&] {
      if (flags.config) flags = merge_config(flags, flags.config == roots_path ? roots_text : text);
    });
    return flags;
  }

  Context& start_context(const Flags& flags) {
    Options options = on_failure(end_job_after);
    options.device = flags.device;
    options.autotune = flags.autotune;
    options.nondeterministic = flags.nondeterministic;
    options.timeline = flags.timeline.value_or("");
    if (rank_ == 0) make_room_for_timeline(flags);
    try {
      Context& context = context_.emplace(MPI_COMM_WORLD, options);
      if (rank_ == 0 && flags.timeline && context.options().timeline != *flags.timeline) {
        warn(context, "--timeline is overridden by ROUNDEL_TIMELINE or HOROVOD_TIMELINE");
      }
      return context;
    } catch (const SettingError& error) {
      if (rank_ == 0) print_error(error.what());
      throw JobEnded{status_bad_input};
    }
  }

  void close_loop(const Flags& flags) {
    if (loop_ && !loop_->close()) stalled_loop = loop_.release();
    // Closing a file on NFS waits for the server.
    const FileDeadline deadline(fmt::format("to close the files in --out {} and --data {}",
                                            flags.out.value_or("runs"),
                                            flags.data.value_or("of the run")));
    loop_.reset();
  }

  [[noreturn]] void abort(const std::string& message) {
    end_job(fmt::format("rank {}: {}", rank_, message));
  }

  int rank_ = 0;
  std::optional<Context> context_;
  std::unique_ptr<TrainingLoop> loop_;
};

constexpr std::chrono::seconds last_wait_for_output{5};

void finalize_mpi() {
  // The launcher may kill this rank soon after another has exited.
  flush_output(std::chrono::seconds(1));
  const CallDeadline deadline("in MPI_Finalize for the other ranks", on_failure(end_process_after));
  MPI_Finalize();
}

int refuse_launch(const std::string& message) {
  if (launcher_rank() == 0) {
    print_error(message);
  } else {
    // srun may kill the first task as soon as another exits.
    std::this_thread::sleep_for(std::chrono::seconds(1));
  }
  return status_bad_input;
}

}  // namespace

int run(int argc, char** argv, Additions additions) {
  install_stop_signals();
  undo_openmp_binding();
  set_additions(std::move(additions));
  const int columns = terminal_columns();
  try {
    start_mpi(on_failure(end_process_after));
  } catch (const SettingError& error) {
    return refuse_launch(error.what());
  } catch (const CommunicationError&) {
    return status_failed;  // The hosts cannot reach each other, which the library has reported.
  }
  const SignalThread signal_thread;
  std::fflush(stdout);  // The trainer's own lines bypass stdio, and come after the program's.
  const int status = Job().run(argc, argv, columns);
  defer_termination();  // srun's SIGTERM, sent as another rank exits, must not replace the status.
  finalize_mpi();
  if (!flush_output(last_wait_for_output)) {
    print_warning("standard output is blocked, so its last lines are lost");
  }
  // exit() would destroy static objects under the thread that is stuck in a read.
  if (stalled_loop != nullptr) std::_Exit(status);
  return status;
}

}  // namespace roundel::train
