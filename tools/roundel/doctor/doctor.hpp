// `roundel doctor`: shows what a launcher gives the ranks, and what is wrong with it. The ranks
// report to rank 0, which diagnoses the reports; then all measure their bandwidth together.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "roundel/launch.hpp"
#include "roundel/options.hpp"

namespace roundel::tool {

/// Holds what a rank can find out without communicating.
struct RankReport {
  SystemInfo system;  ///< Its settings include the variables of MPI and NCCL.
  /// This is 0 if there is no /dev/shm, and nothing if its size has no limit.
  std::optional<std::uint64_t> shared_memory_free;
  std::string mpi_transports;  ///< These are the plug-ins that Open MPI has kept loaded.
};

struct Link {
  std::string from;
  std::string to;
  double bytes_per_second = 0;
};

/// Holds the results that need a working Context. An allreduce's bandwidth is the tensor's size
/// divided by the time taken.
struct Trial {
  struct Rank {
    double core_share = 0;
    bool uses_shared_memory = false;
    int gpu = -1;
    double node_bytes_per_second = 0;  ///< It is 0 for a rank that is alone on its node.
  };

  std::vector<Rank> ranks;
  std::string binding_hint;
  std::string gpu_path;     ///< It is empty without GPUs.
  std::string gpu_problem;  ///< This says why a GPU path that was forced did not start.
  std::vector<Link> links;
  double host_bytes_per_second = 0;  ///< Both are of an allreduce over the whole job.
  double gpu_bytes_per_second = 0;
};

struct Finding {
  /// A finding that is no fault is a note: it may be intended, or only one measurement suggests it.
  bool is_fault = true;
  std::string problem;
  std::string fix;
};

struct DoctorReport {
  std::vector<RankReport> ranks;
  std::optional<Trial> measured;
  std::vector<Finding> findings;
};

/// Holds each host's name with its ranks, in the order of the hosts' first ranks.
using Hosts = std::vector<std::pair<std::string, std::vector<int>>>;
Hosts hosts_of(const std::vector<RankReport>& ranks);

/// Formats ascending numbers as "0-3,8".
std::string as_ranges(const std::vector<int>& numbers);

/// Every rank must call it, and the reports arrive on rank 0. They travel as JSON through plain
/// MPI, since the ranks may not be running one version of Roundel.
std::vector<RankReport> gather_rank_reports();

std::string as_text(const DoctorReport& results);
std::string as_json(const DoctorReport& results);

/// Says what can still be measured despite the faults.
struct MeasurementPlan {
  bool is_possible = true;
  bool with_default_settings = false;
  bool with_gpus = true;
};

struct Diagnosis {
  std::vector<Finding> findings;
  MeasurementPlan plan;
};

/// Makes a finding of the message with which start_mpi gave up.
Finding diagnose_failed_start(const std::string& message);
Diagnosis diagnose(const std::vector<RankReport>& ranks);
std::vector<Finding> diagnose_trial(const std::vector<RankReport>& ranks,
                                    const MeasurementPlan& plan, const Trial& measured);

/// Every rank must call it. Throws if an allreduce gives a wrong sum.
Trial measure_job(const MeasurementPlan& plan, Options options);

/// Every rank must call it. Rank 0 prints, and returns whether it found no fault.
bool run_doctor(const Options& options, bool json);

/// Returns the options for start_mpi. If `words` are the doctor's command line, a start that fails,
/// as it does when the hosts cannot reach each other, is printed as the doctor's finding.
Options reporting_failed_start(Options options, const std::vector<std::string>& words);

}  // namespace roundel::tool
