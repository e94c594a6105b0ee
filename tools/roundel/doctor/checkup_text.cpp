// A Checkup as tables, for people.
#include <fmt/format.h>

#include <algorithm>

#include "data/formats/printable.hpp"
#include "roundel/doctor/checkup.hpp"

namespace roundel::tool {
namespace {

using Row = std::vector<std::string>;

std::string as_table(std::vector<Row> rows) {
  std::vector<std::size_t> widths(rows[0].size());
  for (Row& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      row[column] = data::printable(row[column]);
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    for (std::size_t column = 0; column + 1 < row.size(); ++column) {
      text += fmt::format("{:{}}  ", row[column], widths[column]);
    }
    text += row.back() + "\n";
  }
  return text + "\n";
}

std::string as_rate(double bytes_per_second) {
  return bytes_per_second > 0 ? fmt::format("{:.3g} GB/s", bytes_per_second / 1e9) : "-";
}

std::string describe_gpu(const Surroundings& around, int ordinal) {
  if (around.gpus.empty()) return "none";
  if (ordinal < 0) return fmt::format("{} visible, unused", around.gpus.size());
  return fmt::format("{} of {}: {}", ordinal, around.gpus.size(), around.gpus.at(ordinal).model);
}

std::string ranks_table(const Checkup& checkup) {
  std::vector<Row> rows{{"rank", "host", "cores", "share", "GPU", "Roundel", "MPI", "NCCL"}};
  for (std::size_t rank = 0; rank < checkup.ranks.size(); ++rank) {
    const Surroundings& around = checkup.ranks[rank].surroundings;
    const Trial::Rank tried = checkup.trial ? checkup.trial->ranks[rank] : Trial::Rank{};
    rows.push_back({std::to_string(rank), around.host, as_ranges(around.cores),
                    checkup.trial ? fmt::format("{:.3g}", tried.core_share) : "-",
                    describe_gpu(around, tried.gpu), around.version, around.mpi_version,
                    around.nccl_version.empty() ? "none" : around.nccl_version});
  }
  return as_table(rows);
}

std::string hosts_table(const Checkup& checkup, const std::vector<RankGroup>& hosts) {
  std::vector<Row> rows{
      {"host", "ranks", "/dev/shm free", "inside the node", "allreduce", "to other nodes"}};
  for (const RankGroup& host : hosts) {
    const RankReport& first = checkup.ranks[host.ranks[0]];
    const Trial::Rank tried = checkup.trial ? checkup.trial->ranks[host.ranks[0]] : Trial::Rank{};
    std::string inside = tried.uses_shared_memory ? "shared memory" : "MPI";
    if (!checkup.trial || host.ranks.size() == 1) inside = "-";
    const std::string outside =
        first.mpi_transports.empty() ? "MPI" : fmt::format("MPI ({})", first.mpi_transports);
    rows.push_back(
        {host.name, as_ranges(host.ranks),
         first.shared_memory_free ? fmt::format("{} MiB", *first.shared_memory_free >> 20)
                                  : "no limit",
         inside, as_rate(tried.node_bytes_per_second), hosts.size() > 1 ? outside : "-"});
  }
  return as_table(rows);
}

std::string describe_trial(const Trial& trial) {
  std::string text;
  if (!trial.links.empty()) {
    std::vector<Row> rows{{"link", "each way, both at once"}};
    for (const Link& link : trial.links) {
      rows.push_back({link.from + " - " + link.to, as_rate(link.bytes_per_second)});
    }
    text += as_table(rows);
  }
  if (trial.host_bytes_per_second > 0) {
    text += "Allreduce over all ranks, host memory: " + as_rate(trial.host_bytes_per_second) + "\n";
  }
  if (!trial.gpu_path.empty()) {
    text += fmt::format("Allreduce over all ranks, GPU path {}: {}\n", trial.gpu_path,
                        as_rate(trial.gpu_bytes_per_second));
  }
  return text;
}

std::string describe_job(const Checkup& checkup) {
  if (checkup.ranks.empty()) return "Nothing was measured, as the ranks could not start.\n";
  std::string text = ranks_table(checkup) + hosts_table(checkup, hosts_of(checkup.ranks));
  text += checkup.trial ? describe_trial(*checkup.trial)
                        : "Nothing was measured, as these ranks cannot work together.\n";
  const auto has_no_gpu = [](const RankReport& rank) { return rank.surroundings.gpus.empty(); };
  if (std::ranges::all_of(checkup.ranks, has_no_gpu)) {
    text += "No GPUs: " + data::printable(checkup.ranks[0].surroundings.why_no_gpu) + "\n";
  }
  return text;
}

}  // namespace

std::string as_text(const Checkup& checkup) {
  std::string text = describe_job(checkup);
  int faults = 0;
  for (const Finding& finding : checkup.findings) {
    faults += finding.is_fault ? 1 : 0;
    text += fmt::format("\n{}: {}\n  fix: {}\n", finding.is_fault ? "fault" : "note",
                        data::printable(finding.problem), data::printable(finding.fix));
  }
  if (faults == 0) return text + "\nNo faults found.\n";
  return text + fmt::format("\n{} {} found.\n", faults, faults == 1 ? "fault" : "faults");
}

}  // namespace roundel::tool
