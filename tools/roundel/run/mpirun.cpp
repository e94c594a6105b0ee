#include "roundel/run/mpirun.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>

#include "base/exit_status.hpp"
#include "roundel/common/usage_error.hpp"

namespace roundel::tool {
namespace {

/// `names` has a space before and after each name.
bool is_among(const std::string& name, std::string_view names) {
  return names.find(" " + name + " ") != std::string_view::npos;
}

// These are mpirun's flags, without their dashes. Any other takes no value.
constexpr std::string_view placement_flags =
    " H N app c default-hostfile host hostfile machinefile max-vm-size n np npernode npersocket "
    "pernode ppr rankfile rf ";
constexpr std::string_view parameter_flags = " gmca mca omca pmixmca prtemca ";
constexpr std::string_view connection_flags_with_value = " am launch-agent prefix tmpdir tune ";
constexpr std::string_view connection_switches = " allow-run-as-root noprefix ";
constexpr std::string_view folder_flags = " wd wdir ";
constexpr std::string_view other_flags_with_value =
    " bind-to cartofile cf cpu-list cpu-set cpus-per-proc cpus-per-rank debugger hnp map-by "
    "max-restarts ompi-server output output-filename path personality preload-files rank-by "
    "report-events report-pid report-uri stdin timeout x xml-file xterm ";

int count_values(const std::string& flag) {
  if (is_among(flag, parameter_flags)) return 2;
  return is_among(flag, connection_flags_with_value) || is_among(flag, folder_flags) ||
                 is_among(flag, other_flags_with_value)
             ? 1
             : 0;
}

bool names_mpirun(const std::string& word) {
  const std::filesystem::path path = word;
  return is_among(path.stem(), " mpirun mpiexec orterun ") &&
         (!path.has_extension() || path.extension() == ".openmpi");
}

void append(CommandLine& command, const CommandLine& words) {
  command.insert(command.end(), words.begin(), words.end());
}

/// Returns what follows `start` in the line, up to `end` if that follows too.
std::optional<std::string> text_between(std::string_view line, std::string_view start,
                                        std::string_view end) {
  const std::size_t at = line.find(start);
  if (at == std::string_view::npos) return std::nullopt;
  line.remove_prefix(at + start.size());
  return std::string(line.substr(0, line.find(end)));
}

}  // namespace

bool runs_mpirun(const CommandLine& command) { return std::ranges::any_of(command, names_mpirun); }

MpirunCommand::MpirunCommand(const CommandLine& command) {
  auto word = std::ranges::find_if(command, names_mpirun);
  if (word == command.end()) {
    throw UsageError(
        "with a list of hosts, the command must run Open MPI's mpirun itself, as in: roundel run "
        "--hostfile hosts -- mpirun train --out DIR");
  }
  launcher_.assign(command.begin(), ++word);
  rest_.assign(word, command.end());
  while (word != command.end() && word->starts_with('-') && *word != "--") {
    const std::string flag = word->substr(word->starts_with("--") ? 2 : 1);
    if (is_among(flag.substr(0, flag.find('=')), placement_flags)) {
      throw UsageError(fmt::format(
          "with a list of hosts, roundel run chooses the hosts and the number of ranks, so remove "
          "{} from mpirun's flags. --min-np, --max-np and --slots-per-host go before --",
          *word));
    }
    const auto end = word + std::min<std::ptrdiff_t>(1 + count_values(flag), command.end() - word);
    if (is_among(flag, parameter_flags) || is_among(flag, connection_flags_with_value) ||
        is_among(flag, connection_switches)) {
      append(connection_flags_, {word, end});
    }
    if (is_among(flag, folder_flags)) append(folder_flags_, {word, end});
    if (is_among(flag, " bynode map-by rank-by ")) numbers_ranks_in_order_ = false;
    word = end;
  }
  if (word != command.end() && *word == "--") ++word;
  if (word == command.end()) throw UsageError("mpirun needs a program to run, such as train");
  program_index_ = word - command.begin();
  if (std::find(word, command.end(), ":") != command.end()) {
    throw UsageError("with a list of hosts, mpirun can run only one program. Remove the \":\"");
  }
}

CommandLine MpirunCommand::job(const HostList& hosts, const ElasticLaunch& launch) const {
  // Linux limits one argument to 128 KiB, and mpirun joins the values of several flags.
  constexpr std::size_t max_argument_bytes = 100'000;
  CommandLine command = launcher_;
  append(command, {"-np", std::to_string(total_slots(hosts)), "-x", launch.assignment(), "-H", ""});
  for (const HostSlots& host : hosts) {
    if (command.back().size() > max_argument_bytes) append(command, {"-H", ""});
    command.back() +=
        fmt::format("{}{}:{}", command.back().empty() ? "" : ",", host.name, host.slots);
  }
  append(command, rest_);
  return command;
}

CommandLine MpirunCommand::probe(const std::vector<std::string>& hosts,
                                 const CommandLine& program) const {
  CommandLine command = launcher_;
  append(command, connection_flags_);
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if (index > 0) command.emplace_back(":");
    append(command, {"-np", "1", "-H", hosts[index] + ":1"});
    append(command, folder_flags_);
    append(command, program);
    command.push_back(std::to_string(index));
  }
  return command;
}

void set_mpirun_host_timeout(int seconds) {
  const int interval = std::max(seconds / 10, 1);
  const int probes = std::min(seconds - 1, 5);
  const auto set = [](const std::string& name, int value) {
    // These are the names in Open MPI 4 and 5. A value that the user has set stays.
    for (const char* prefix : {"OMPI_MCA_oob_tcp_keepalive_", "PRTE_MCA_oob_tcp_keepalive_"}) {
      ::setenv((prefix + name).c_str(), std::to_string(value).c_str(), /*replace=*/0);
    }
  };
  set("time", seconds - probes * interval);
  set("intvl", interval);
  set("probes", probes);
}

void FailureReport::read(std::string_view errors) {
  constexpr std::size_t max_line_bytes = 1 << 20;
  for (const char letter : errors) {
    if (letter == '\n') {
      read_line(std::exchange(unfinished_line_, {}));
    } else if (unfinished_line_.size() < max_line_bytes) {
      unfinished_line_ += letter;
    }
  }
}

int FailureReport::true_status(int status) const {
  return status == 0 && !lost_hosts.empty() ? status_failed : status;
}

void FailureReport::read_line(std::string_view line) {
  const std::optional<std::string> node = text_between(line, " on node ", " ");
  if (node && line.find("Remote daemon:") != std::string_view::npos) {
    if (!std::exchange(is_from_mpirun_, true)) lost_hosts.clear();
    lost_hosts.push_back(*node);
  } else if (const auto names = text_between(line, lost_host_message, ". If")) {
    std::vector<std::string> hosts;
    for (std::size_t start = 0; start < names->size(); start += hosts.back().size() + 2) {
      hosts.push_back(names->substr(start, names->find(", ", start) - start));
    }
    // Each side of a cut reports the other as lost, and the job should go on with the larger.
    if (!is_from_mpirun_ && (lost_hosts.empty() || hosts.size() < lost_hosts.size()))
      lost_hosts = hosts;
  } else if (crashed_host || crashed_rank) {
    return;  // Later errors follow from the first.
  } else if (node && line.find(" exited on") != std::string_view::npos) {
    crashed_host = node;
  } else if (const auto rank = text_between(line, "error: rank ", ":")) {
    crashed_rank = data::to_number<int>(*rank);
  } else if (const auto place = text_between(line, " (on rank ", ")");
             place && line.find("error: ") != std::string_view::npos) {
    crashed_host = text_between(*place, ", ", ")");
  }
}

}  // namespace roundel::tool
