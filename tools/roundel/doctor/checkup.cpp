#include "roundel/doctor/checkup.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <mpi.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <string_view>

namespace roundel::tool {
namespace {

using Json = nlohmann::ordered_json;

std::optional<std::uint64_t> free_shared_memory() {
  struct statvfs space {};
  if (::statvfs("/dev/shm", &space) != 0 || ::access("/dev/shm", W_OK) != 0) return 0;
  if (space.f_blocks == 0) return std::nullopt;
  return space.f_bavail * space.f_frsize;
}

// Open MPI 4 unloads the plug-ins that it has not selected.
std::string loaded_mpi_transports() {
  std::set<std::string> names;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    for (const std::string_view prefix : {"/mca_pml_", "/mca_btl_", "/mca_mtl_"}) {
      const std::size_t found = line.rfind(prefix);
      if (found == std::string::npos) continue;
      const std::size_t start = found + prefix.size();
      names.insert(line.substr(start, line.find('.', start) - start));
    }
  }
  for (const char* no_network : {"self", "vader", "sm", "monitoring", "v"}) names.erase(no_network);
  return fmt::format("{}", fmt::join(names, ", "));
}

void add_transport_variables(std::map<std::string, std::string>& settings) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::string_view name = text.substr(0, text.find('='));
    const bool steers_a_transport = name.starts_with("NCCL_") || name.starts_with("UCX_") ||
                                    name == "OMPI_MCA_pml" || name == "OMPI_MCA_btl";
    if (steers_a_transport && name != "NCCL_HOSTID" && name.size() < text.size()) {
      settings.emplace(name, text.substr(name.size() + 1));
    }
  }
}

Json report_as_json(const RankReport& report) {
  const Surroundings& around = report.surroundings;
  Json gpus = Json::array();
  for (const Surroundings::Gpu& gpu : around.gpus) {
    gpus.push_back({{"uuid", gpu.uuid}, {"model", gpu.model}});
  }
  return {{"host", around.host},
          {"version", around.version},
          {"mpi_version", around.mpi_version},
          {"nccl_version", around.nccl_version},
          {"cores", around.cores},
          {"gpus", gpus},
          {"why_no_gpu", around.why_no_gpu},
          {"settings", around.settings},
          {"setting_faults", around.setting_faults},
          {"shm_free_bytes", report.shared_memory_free ? Json(*report.shared_memory_free) : Json()},
          {"mpi_transports", report.mpi_transports}};
}

/// Another version may leave any field out.
RankReport report_from_json(const Json& json) {
  RankReport report;
  Surroundings& around = report.surroundings;
  const auto read = [&](const char* key, auto& field) {
    if (json.contains(key)) json.at(key).get_to(field);
  };
  read("host", around.host);
  read("version", around.version);
  read("mpi_version", around.mpi_version);
  read("nccl_version", around.nccl_version);
  read("cores", around.cores);
  read("why_no_gpu", around.why_no_gpu);
  read("settings", around.settings);
  read("setting_faults", around.setting_faults);
  read("mpi_transports", report.mpi_transports);
  for (const Json& gpu : json.value("gpus", Json::array())) {
    around.gpus.push_back({gpu.value("uuid", ""), gpu.value("model", "")});
  }
  if (const Json free = json.value("shm_free_bytes", Json()); free.is_number()) {
    report.shared_memory_free = free.get<std::uint64_t>();
  }
  return report;
}

/// A variable may hold any bytes, and a terminal must not take them for commands.
std::string dump(const Json& json, int indent) {
  return json.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

Json rate_as_json(double bytes_per_second) {
  return bytes_per_second > 0 ? Json(bytes_per_second) : Json();
}

}  // namespace

std::vector<RankGroup> group_ranks_by(const std::vector<std::string>& name_of_rank) {
  std::vector<RankGroup> hosts;
  std::map<std::string, std::size_t> positions;
  for (std::size_t rank = 0; rank < name_of_rank.size(); ++rank) {
    const auto [entry, is_new] = positions.try_emplace(name_of_rank[rank], hosts.size());
    if (is_new) hosts.push_back({name_of_rank[rank], {}});
    hosts[entry->second].ranks.push_back(static_cast<int>(rank));
  }
  return hosts;
}

std::vector<RankGroup> hosts_of(const std::vector<RankReport>& ranks) {
  std::vector<std::string> names;
  names.reserve(ranks.size());
  for (const RankReport& rank : ranks) names.push_back(rank.surroundings.host);
  return group_ranks_by(names);
}

std::string as_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> runs;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) ++last;
    runs.push_back(first == last ? std::to_string(numbers[first])
                                 : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return fmt::format("{}", fmt::join(runs, ","));
}

std::vector<RankReport> gather_rank_reports() {
  RankReport own{look_around(), free_shared_memory(), loaded_mpi_transports()};
  add_transport_variables(own.surroundings.settings);
  const std::string text = dump(report_as_json(own), -1);

  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  const int length = static_cast<int>(text.size());
  std::vector<int> lengths(rank == 0 ? size : 0);
  MPI_Gather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, 0, MPI_COMM_WORLD);
  std::vector<int> offsets(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  std::string all(std::accumulate(lengths.begin(), lengths.end(), std::size_t{0}), '\0');
  MPI_Gatherv(text.data(), length, MPI_CHAR, all.data(), lengths.data(), offsets.data(), MPI_CHAR,
              0, MPI_COMM_WORLD);

  std::vector<RankReport> reports;
  reports.reserve(lengths.size());
  for (std::size_t index = 0; index < lengths.size(); ++index) {
    reports.push_back(report_from_json(Json::parse(all.substr(offsets[index], lengths[index]))));
  }
  return reports;
}

std::string as_json(const Checkup& checkup) {
  Json json = {{"ranks", Json::array()}, {"links", Json::array()}, {"findings", Json::array()}};
  for (const RankReport& report : checkup.ranks) json["ranks"].push_back(report_as_json(report));
  if (const std::optional<Trial>& trial = checkup.trial) {
    for (std::size_t rank = 0; rank < trial->ranks.size(); ++rank) {
      const Trial::Rank& tried = trial->ranks[rank];
      json["ranks"][rank].update({{"core_share", tried.core_share},
                                  {"uses_shared_memory", tried.uses_shared_memory},
                                  {"gpu", tried.gpu},
                                  {"node_bytes_per_s", rate_as_json(tried.node_bytes_per_second)}});
    }
    for (const Link& link : trial->links) {
      json["links"].push_back(
          {{"from", link.from}, {"to", link.to}, {"bytes_per_s", link.bytes_per_second}});
    }
    json["gpu_path"] = trial->gpu_path.empty() ? Json() : Json(trial->gpu_path);
    json["host_bytes_per_s"] = rate_as_json(trial->host_bytes_per_second);
    json["gpu_bytes_per_s"] = rate_as_json(trial->gpu_bytes_per_second);
  }
  for (const Finding& finding : checkup.findings) {
    json["findings"].push_back(
        {{"fault", finding.is_fault}, {"problem", finding.problem}, {"fix", finding.fix}});
  }
  return dump(json, 2) + "\n";
}

}  // namespace roundel::tool
