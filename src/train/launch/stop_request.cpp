#include "train/launch/stop_request.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>
#include <map>
#include <utility>

#include "base/clock.hpp"
#include "base/rank_graph.hpp"
#include "data/formats/text_file.hpp"
#include "roundel/launch.hpp"
#include "roundel/train/input_error.hpp"
#include "train/config/table/setting.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

constexpr int stop_notice_tag = 75;

/// MPI_Iprobe yields the core when ranks outnumber cores, so fast steps must not each call it.
constexpr std::chrono::milliseconds probe_interval{20};

void send_notice(int rank) {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Isend(nullptr, 0, MPI_BYTE, rank, stop_notice_tag, MPI_COMM_WORLD, &request);
  MPI_Request_free(&request);
}

void receive_notice() {
  MPI_Recv(nullptr, 0, MPI_BYTE, MPI_ANY_SOURCE, stop_notice_tag, MPI_COMM_WORLD,
           MPI_STATUS_IGNORE);
}

bool notice_has_arrived() {
  int found = 0;
  // Open MPI reads the network only after a probe has failed, so the second may find more.
  for (int probe = 0; probe < 2 && found == 0; ++probe) {
    MPI_Iprobe(MPI_ANY_SOURCE, stop_notice_tag, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
  return found != 0;
}

using Seconds = std::chrono::duration<double>;

const auto process_start = Clock::now();

/// The seconds until the allocation ends. Slurm sets the variable from 23.02 on, and the templates
/// in tools/slurm set it for earlier versions.
std::optional<double> slurm_time_left() {
  const char* variable = "SLURM_JOB_END_TIME";
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const std::optional<std::int64_t> end = data::to_number<std::int64_t>(value);
  if (!end) {
    throw data::InputError(variable, fmt::format("'{}' is not a Unix time in seconds", value));
  }
  const Seconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::min(static_cast<double>(*end) - now.count(), takes::Time::max_seconds);
}

Deadline deadline_after(Clock::time_point start, double seconds, bool from_slurm) {
  const Seconds usable(seconds - std::clamp(seconds / 20, 1.0, 30.0));
  return {start + std::chrono::duration_cast<std::chrono::nanoseconds>(usable), from_slurm};
}

}  // namespace

std::optional<Deadline> find_deadline(std::optional<double> time_limit,
                                      const std::function<void(const std::string&)>& warn) {
  std::optional<Deadline> deadline;
  if (time_limit) deadline = deadline_after(process_start, *time_limit, false);
  const std::optional<double> left = slurm_time_left();
  if (!left) return deadline;
  if (*left <= 0) {
    // The variable is not renewed when a running job is given more time.
    warn("SLURM_JOB_END_TIME has passed and the job still runs, so it is ignored");
    return deadline;
  }
  const Deadline of_slurm = deadline_after(Clock::now(), *left, true);
  return deadline && deadline->time < of_slurm.time ? *deadline : of_slurm;
}

// Each rank watches the deadline, because rank 0 may be waiting for one whose read has stalled.
StopRequest::StopRequest(Context& context, std::optional<Deadline> deadline) : context_(context) {
  const auto now = Clock::now();
  std::array<std::int64_t, 3> shared{};
  if (deadline) shared = {1, (deadline->time - now).count(), deadline->from_slurm ? 1 : 0};
  context.broadcast(shared, 0, "deadline");
  const auto [exists, left, from_slurm] = shared;
  if (exists != 0) deadline_ = {now + Clock::duration(left), from_slurm != 0};
}

void StopRequest::listen() {
  defer_termination();
  if (context_.rank() == 0)
    watcher_.emplace([this](int number) { announce(cause_of_signal(number)); });
}

bool StopRequest::pending() {
  const bool was_notified = receive_notices();
  if (cause_ != none) return true;
  cause_ = local_cause();
  if (cause_ == none && was_notified) cause_ = another_rank;
  if (cause_ == none) return false;
  send_notices();
  announce(cause_);
  return true;
}

std::optional<std::string> StopRequest::agree() {
  pending();
  int cause = data_is_unreadable_ ? unreadable_data : cause_;
  context_.allreduce(Tensor(&cause, {1}), Reduction::max, "stop");
  if (cause == none) return std::nullopt;
  announce(static_cast<Cause>(cause));
  return describe(static_cast<Cause>(cause));
}

void StopRequest::close() {
  watcher_.reset();
  int any_has_sent = has_sent_ ? 1 : 0;
  context_.allreduce(Tensor(&any_has_sent, {1}), Reduction::max, "stop notices");
  if (any_has_sent == 0) return;
  // Once all have sent, every rank knows how many notices it gets.
  send_notices();
  const auto expected = std::ssize(neighbours_of(context_.rank(), context_.size()));
  if (notices_received_ == expected) return;
  const CallDeadline deadline("for the other ranks' stop notices", on_failure(end_job_after));
  for (; notices_received_ < expected; ++notices_received_) receive_notice();
}

StopRequest::Cause StopRequest::cause_of_signal(int number) {
  const std::map<int, Cause> causes{{SIGUSR1, user_signal},
                                    {SIGPIPE, closed_pipe},
                                    {SIGHUP, hang_up},
                                    {SIGINT, interrupt},
                                    {SIGTERM, termination}};
  return causes.at(number);
}

std::string StopRequest::describe(Cause cause) {
  constexpr std::array reasons{"",
                               "another rank asked",
                               "--time-limit is near",
                               "the Slurm job's end time is near",
                               "SIGUSR1 was received",
                               "the output was closed",
                               "SIGHUP was received",
                               "SIGINT was received",
                               "SIGTERM was received",
                               "the data cannot be read"};
  return reasons.at(cause);
}

StopRequest::Cause StopRequest::local_cause() const {
  if (data_is_unreadable_) return unreadable_data;
  if (const int number = received_stop_signal()) return cause_of_signal(number);
  if (!deadline_ || deadline_->time - Clock::now() > Seconds(time_to_stop_)) return none;
  return deadline_->from_slurm ? slurm_end : time_limit;
}

void StopRequest::announce(Cause cause) {
  if (context_.rank() != 0 || announced_.exchange(true)) return;
  std::string line = "Saving, because " + describe(cause);
  if (cause == time_limit || cause == slurm_end) {
    line += fmt::format(" ({:.1f} s were kept for that)", time_to_stop_);
  } else if (cause == interrupt) {
    line += ". Another Ctrl-C quits without saving";
  } else if (cause == termination && std::getenv("OMPI_COMM_WORLD_RANK") != nullptr) {
    line +=
        ". If mpirun sent it, it kills the ranks in about a second, saved or not. It waits for the "
        "save after SIGUSR1, and under `roundel run`";
  }
  print_line(line);
}

void StopRequest::send_notices() {
  if (std::exchange(has_sent_, true)) return;
  for (const int rank : neighbours_of(context_.rank(), context_.size())) send_notice(rank);
}

bool StopRequest::receive_notices() {
  const auto now = Clock::now();
  if (context_.size() == 1 || now < next_probe_) return false;
  next_probe_ = now + probe_interval;
  const int before = notices_received_;
  for (; notice_has_arrived(); ++notices_received_) receive_notice();
  return notices_received_ > before;
}

}  // namespace roundel::train
