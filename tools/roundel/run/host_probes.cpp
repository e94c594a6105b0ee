#include "roundel/run/host_probes.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <system_error>

#include "train/checkpoint/folder_lock.hpp"

namespace roundel::tool {
namespace {

/// It answers before it looks for the file $1, because a stalled file system is not a lost host.
/// Users may remove that file, which is the lock, so the checkpoints beside it count too.
constexpr const char* probe_script =
    "echo roundel-probe $2 name $(uname -n); "
    "if test -e \"$1\" || test -d \"${1%/*}/checkpoints\"; "
    "then echo roundel-probe $2 folder yes; else echo roundel-probe $2 folder no; fi";

constexpr std::size_t parts_of_failed_group = 8;

}  // namespace

HostProbes::TemporaryFolder::TemporaryFolder(const std::string& parent)
    : path(parent + "/roundel-XXXXXX") {
  if (::mkdtemp(path.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot create " + path);
  }
}

HostProbes::TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

HostProbes::HostProbes(LauncherProcess& launcher, const MpirunCommand& mpirun,
                       const std::string& out, std::chrono::seconds timeout)
    : launcher_(launcher),
      mpirun_(mpirun),
      program_{"sh", "-c", probe_script, "probe",
               out.empty() ? "/" : out + "/" + train::FolderLock::file_name},
      timeout_(timeout) {}

void HostProbes::ask(std::vector<std::string> hosts) {
  std::erase_if(hosts, [&](const std::string& host) { return !asked_.insert(host).second; });
  queue_in_groups(hosts, max_running);
}

void HostProbes::ask_silent(const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts) {
    if (asked_.insert(host).second) silent_queue_.push_back({host});
  }
}

void HostProbes::queue_in_groups(const Group& hosts, std::size_t groups) {
  const std::size_t size = (hosts.size() + groups - 1) / groups;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    if (index % size == 0) queue_.emplace_back();
    queue_.back().push_back(hosts[index]);
  }
}

std::vector<ProbeResult> HostProbes::poll() {
  std::vector<ProbeResult> results;
  running_.remove_if([&](Probe& probe) {
    if (!probe.command || !probe.command->is_over()) return false;
    finish(probe.hosts, *probe.command, results);
    return true;
  });
  while (!queue_.empty() && running_.size() < max_running) start(queue_, results);
  while (!silent_queue_.empty() && running_.size() < max_running / 2) start(silent_queue_, results);
  return results;
}

void HostProbes::start(std::deque<Group>& queue, std::vector<ProbeResult>& results) {
  Probe& probe = running_.emplace_back();
  probe.hosts = std::move(queue.front());
  queue.pop_front();
  try {
    const std::string& folder = probe.folder.emplace(std::filesystem::temp_directory_path()).path;
    CommandLine command = mpirun_.probe(probe.hosts, program_);
    command.insert(command.begin(), {"env", "TMPDIR=" + folder});
    probe.command.emplace(launcher_, std::move(command), timeout_);
  } catch (const std::runtime_error& error) {
    // A full disk or process table on this host must not end the job that is running.
    for (const std::string& host : probe.hosts) {
      asked_.erase(host);
      results.push_back({.host = host, .problem = error.what(), .was_asked = false});
    }
    running_.pop_back();
  }
}

void HostProbes::finish(const Group& hosts, const BackgroundCommand& command,
                        std::vector<ProbeResult>& results) {
  std::vector<ProbeResult> answers(hosts.size());
  std::istringstream words(command.output());
  for (std::string word; words >> word;) {
    std::size_t index = 0;
    std::string key;
    std::string value;
    if (!word.ends_with("roundel-probe") || !(words >> index >> key >> value)) continue;
    if (index >= answers.size()) continue;
    if (key == "name") answers[index].own_name = value;
    if (key == "folder") answers[index].sees_folder = value == "yes";
  }
  Group unanswered;
  for (std::size_t index = 0; index < hosts.size(); ++index) {
    ProbeResult& answer = answers[index];
    answer.host = hosts[index];
    if (!answer.has_answered() && hosts.size() > 1) {
      unanswered.push_back(answer.host);
      continue;
    }
    if (!answer.has_answered()) {
      const std::optional<int> status = command.status();
      answer.problem = command.complaint();
      if (answer.problem.empty()) {
        answer.problem = status ? fmt::format("mpirun ended with status {}", *status)
                                : fmt::format("nothing within {} s", timeout_.count());
      }
    }
    asked_.erase(answer.host);
    results.push_back(std::move(answer));
  }
  queue_in_groups(unanswered, parts_of_failed_group);
}

}  // namespace roundel::tool
