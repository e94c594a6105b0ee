#include "roundel/doctor/doctor.hpp"

#include <fmt/format.h>
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <thread>

#include "roundel/common/format.hpp"

namespace roundel::tool {
namespace {

std::string as_table(const TextRows& rows) {
  return text_table(rows, std::string(rows[0].size(), '<'), "") + "\n";
}

std::string as_bandwidth(double bytes_per_second) {
  return bytes_per_second > 0 ? fmt::format("{:.3g} GB/s", bytes_per_second / 1e9) : "-";
}

std::string describe_gpu(const SystemInfo& local, int ordinal) {
  if (local.gpus.empty()) return "none";
  if (ordinal < 0) return fmt::format("{} visible, unused", local.gpus.size());
  return fmt::format("{} of {}: {}", ordinal, local.gpus.size(), local.gpus.at(ordinal).model);
}

std::string ranks_table(const DoctorReport& results) {
  TextRows rows{{"rank", "host", "cores", "share", "GPU", "Roundel", "MPI", "NCCL"}};
  for (std::size_t rank = 0; rank < results.ranks.size(); ++rank) {
    const SystemInfo& local = results.ranks[rank].system;
    const Trial::Rank rank_result =
        results.measured ? results.measured->ranks[rank] : Trial::Rank{};
    rows.push_back({std::to_string(rank), local.host, as_ranges(local.cores),
                    results.measured ? fmt::format("{:.3g}", rank_result.core_share) : "-",
                    describe_gpu(local, rank_result.gpu), local.version, local.mpi_version,
                    local.nccl_version.empty() ? "none" : local.nccl_version});
  }
  return as_table(rows);
}

std::string hosts_table(const DoctorReport& results) {
  const Hosts hosts = hosts_of(results.ranks);
  TextRows rows{
      {"host", "ranks", "/dev/shm free", "inside the node", "allreduce", "to other nodes"}};
  for (const auto& [host, ranks] : hosts) {
    const RankReport& first = results.ranks[ranks[0]];
    const Trial::Rank rank_result =
        results.measured ? results.measured->ranks[ranks[0]] : Trial::Rank{};
    std::string inside = rank_result.uses_shared_memory ? "shared memory" : "MPI";
    if (!results.measured || ranks.size() == 1) inside = "-";
    const std::string outside =
        first.mpi_transports.empty() ? "MPI" : fmt::format("MPI ({})", first.mpi_transports);
    rows.push_back({host, as_ranges(ranks),
                    first.shared_memory_free
                        ? fmt::format("{} MiB", *first.shared_memory_free >> 20)
                        : "no limit",
                    inside, as_bandwidth(rank_result.node_bytes_per_second),
                    hosts.size() > 1 ? outside : "-"});
  }
  return as_table(rows);
}

std::string describe_measurements(const Trial& measured) {
  std::string text;
  if (!measured.links.empty()) {
    TextRows rows{{"link", "each way, both at once"}};
    for (const Link& link : measured.links) {
      rows.push_back({link.from + " - " + link.to, as_bandwidth(link.bytes_per_second)});
    }
    text += as_table(rows);
  }
  if (measured.host_bytes_per_second > 0) {
    text +=
        "Allreduce over all ranks, host memory: " + as_bandwidth(measured.host_bytes_per_second) +
        "\n";
  }
  if (!measured.gpu_path.empty()) {
    text += fmt::format("Allreduce over all ranks, GPU path {}: {}\n", measured.gpu_path,
                        as_bandwidth(measured.gpu_bytes_per_second));
  }
  return text;
}

std::string describe_job(const DoctorReport& results) {
  if (results.ranks.empty()) return "Nothing was measured, as the ranks could not start.\n";
  std::string text = ranks_table(results) + hosts_table(results);
  text += results.measured ? describe_measurements(*results.measured)
                           : "Nothing was measured, as these ranks cannot work together.\n";
  const auto has_no_gpu = [](const RankReport& rank) { return rank.system.gpus.empty(); };
  if (std::ranges::all_of(results.ranks, has_no_gpu)) {
    text += "No GPUs: " + escape_controls(results.ranks[0].system.why_no_gpu) + "\n";
  }
  return text;
}

}  // namespace

std::string as_text(const DoctorReport& results) {
  std::string text = describe_job(results);
  for (const Finding& finding : results.findings) {
    text += fmt::format("\n{}: {}\n  fix: {}\n", finding.is_fault ? "fault" : "note",
                        escape_controls(finding.problem), escape_controls(finding.fix));
  }
  const auto faults = std::ranges::count_if(results.findings, &Finding::is_fault);
  if (faults == 0) return text + "\nNo faults found.\n";
  return text + fmt::format("\n{} {} found.\n", faults, faults == 1 ? "fault" : "faults");
}

Options reporting_failed_start(Options options, const std::vector<std::string>& words) {
  if (words.empty() || words[0] != "doctor") return options;
  const bool json = std::ranges::find(words, "--json") != words.end();
  options.on_failure = [json, end = options.on_failure](const Failure& failure) {
    if (launcher_rank() == 0) {
      const DoctorReport results{{}, {}, {diagnose_failed_start(failure.message)}};
      std::fputs((json ? as_json(results) : as_text(results)).c_str(), stdout);
      std::fflush(stdout);
    } else {
      // Let rank 0 print before the job ends.
      std::this_thread::sleep_for(std::chrono::seconds(2));
    }
    if (end) end(failure);
  };
  return options;
}

bool run_doctor(const Options& options, bool json) {
  DoctorReport results;
  Diagnosis diagnosis;
  {
    const CallDeadline deadline("for every rank to report to the doctor", options);
    results.ranks = gather_rank_reports();
    if (!results.ranks.empty()) diagnosis = diagnose(results.ranks);
    for (bool* part : {&diagnosis.plan.is_possible, &diagnosis.plan.with_default_settings,
                       &diagnosis.plan.with_gpus}) {
      MPI_Bcast(part, 1, MPI_C_BOOL, 0, MPI_COMM_WORLD);
    }
  }
  if (diagnosis.plan.is_possible) results.measured = measure_job(diagnosis.plan, options);
  if (results.ranks.empty()) return true;

  results.findings = diagnosis.findings;
  if (results.measured) {
    std::ranges::move(diagnose_trial(results.ranks, diagnosis.plan, *results.measured),
                      std::back_inserter(results.findings));
  }
  std::fputs((json ? as_json(results) : as_text(results)).c_str(), stdout);
  return std::ranges::none_of(results.findings, &Finding::is_fault);
}

}  // namespace roundel::tool
