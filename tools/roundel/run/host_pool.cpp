#include "roundel/run/host_pool.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "roundel/common/format.hpp"

namespace roundel::tool {
namespace {

constexpr std::size_t max_hosts_described = 5;

std::string without_digits(std::string text) {
  std::erase_if(text, [](char letter) { return letter >= '0' && letter <= '9'; });
  return text;
}

/// Open MPI drops the domain from a name, but leaves an address whole.
std::string without_domain(const std::string& name) {
  const bool is_address = name.find_first_not_of("0123456789.") == std::string::npos;
  return data::lower_case(is_address ? name : name.substr(0, name.find('.')));
}

}  // namespace

void HostPool::set_list(const HostList& hosts) {
  for (auto& entry : hosts_) entry.second.slots = 0;
  listed_.clear();
  for (const auto& [name, slots] : hosts) {
    hosts_[name].slots = slots;
    listed_.push_back(name);
  }
  for (auto& entry : hosts_) {
    if (entry.second.slots == 0) entry.second.state = State::unasked;
  }
}

void HostPool::record(const ProbeResult& result, Clock::time_point now) {
  Host& host = hosts_.at(result.host);
  host.sees_folder = result.sees_folder.value_or(host.sees_folder);
  if (result.sees_folder.value_or(false)) folder_host_ = result.host;
  if (host.slots == 0 || now < host.cooldown_end) return;  // It was asked before it was left out.
  host.state = result.has_answered() ? State::answers : State::silent;
  // Each answer of a host that comes and goes would stop the job for nothing.
  if (result.was_asked && std::exchange(host.is_joining, false) && !result.has_answered())
    leave_out(result.host, "", now);
  host.next_probe = now + std::chrono::seconds(arguments_.host_timeout_seconds);
  if (result.has_answered()) {
    host.own_name = result.own_name;
    return;
  }
  // A new process id in the same complaint is no news.
  if (without_digits(result.problem) != without_digits(host.problem)) host.problem = result.problem;
}

void HostPool::forget_answers() {
  for (auto& entry : hosts_) {
    Host& host = entry.second;
    if (host.state != State::answers) continue;
    host.state = State::unasked;
    host.is_joining = !launched_.empty();
  }
  for (const HostSlots& host : launched_) hosts_.at(host.name).is_joining = false;
}

std::vector<std::string> HostPool::due_hosts(State state, Clock::time_point now) const {
  std::vector<std::string> names;
  for (const std::string& name : listed_) {
    const Host& host = hosts_.at(name);
    const bool is_due =
        now >= host.cooldown_end && (state == State::unasked || now >= host.next_probe);
    if (host.state == state && is_due) names.push_back(name);
  }
  return names;
}

std::vector<std::string> HostPool::unasked_hosts(Clock::time_point now) const {
  return due_hosts(State::unasked, now);
}

std::vector<std::string> HostPool::silent_hosts(Clock::time_point now) const {
  std::vector<std::string> names = due_hosts(State::silent, now);
  if (missing_folder_host()) {
    for (const std::string& name : due_hosts(State::answers, now)) names.push_back(name);
  }
  return names;
}

HostList HostPool::usable_hosts() const {
  HostList usable;
  std::set<std::string> taken;
  const auto consider = [&](const std::string& name) {
    const Host& host = hosts_.at(name);
    if (host.state == State::answers && taken.insert(name).second)
      usable.push_back({name, host.slots});
  };
  for (const HostSlots& host : launched_) consider(host.name);
  for (const std::string& name : listed_) consider(name);
  return usable;
}

std::optional<std::string> HostPool::missing_folder_host() const {
  for (const auto& [name, host] : hosts_) {
    if (host.sees_folder && host.state == State::answers) return std::nullopt;
  }
  return folder_host_;
}

HostList HostPool::choose() const {
  // On a host that cannot see the checkpoints, rank 0 would begin the run again.
  if (missing_folder_host()) return {};
  HostList usable = usable_hosts();
  const auto has_folder = [&](const HostSlots& host) { return sees_folder(host.name); };
  const auto is_here = [&](const HostSlots& host) {
    return hosts_.at(host.name).own_name == own_name_;
  };
  if (const auto first = std::ranges::find_if(usable, has_folder); first != usable.end()) {
    std::rotate(usable.begin(), first, first + 1);
    // mpirun gives rank 0 to its own host, wherever that stands in the list.
    std::erase_if(usable,
                  [&](const HostSlots& host) { return is_here(host) && !has_folder(host); });
  }
  HostList chosen;
  int ranks = 0;
  for (const auto& [name, slots] : usable) {
    if (ranks == arguments_.max_ranks) break;
    chosen.push_back({name, std::min(slots, arguments_.max_ranks - ranks)});
    ranks += chosen.back().slots;
  }
  std::stable_partition(chosen.begin(), chosen.end(), is_here);
  return ranks >= arguments_.min_ranks ? chosen : HostList{};
}

std::string HostPool::describe_missing(Clock::time_point now) const {
  std::vector<std::string> notes;
  for (const std::string& name : listed_) {
    const Host& host = hosts_.at(name);
    if (now < host.cooldown_end) {
      notes.push_back(fmt::format("{} is left out for {} s", name, host.cooldown.count()));
    } else if (host.state == State::silent) {
      notes.push_back(fmt::format("{} does not answer ({})", name, host.problem));
    } else if (host.state == State::unasked) {
      notes.push_back(name + " has not answered yet");
    } else if (name == folder_host_ && !host.sees_folder && missing_folder_host()) {
      notes.push_back(name + " answers, but no longer sees the folder");
    } else if (host.own_name == own_name_ && folder_host_ && !host.sees_folder) {
      notes.push_back(name + " would get rank 0, but does not see the run's folder");
    }
  }
  if (notes.size() > max_hosts_described + 1) {
    const std::size_t others = notes.size() - max_hosts_described;
    notes.resize(max_hosts_described);
    notes.push_back(fmt::format("{} more hosts are missing", others));
  }
  return fmt::format("{}", fmt::join(notes, "; "));
}

std::string HostPool::describe_wait(Clock::time_point now) const {
  std::string missing = describe_missing(now);
  if (missing.empty()) missing = listed_.empty() ? "no host is listed" : "no other host is listed";
  const HostList usable = usable_hosts();
  if (const auto holder = missing_folder_host(); holder && !usable.empty()) {
    return fmt::format("a host that sees the run's folder, as {} did: {}", *holder, missing);
  }
  long long slots = 0;
  for (const HostSlots& host : usable) slots += host.slots;
  return fmt::format("hosts, with {} of the {} that --min-np asks for: {}", slots,
                     counted(arguments_.min_ranks, "slot"), missing);
}

std::string HostPool::reason_to_resize() const {
  for (const auto& [name, ranks] : launched_) {
    const int slots = hosts_.at(name).slots;
    if (slots == 0) return name + " is no longer listed";
    if (slots < ranks) return fmt::format("{} now has only {}", name, counted(slots, "slot"));
  }
  const int ranks = total_slots(choose());
  if (ranks <= total_slots(launched_)) return "";
  return "there are hosts for " + counted(ranks, "rank");
}

void HostPool::record_progress() {
  has_blamed_new_hosts_ = false;
  for (auto& entry : hosts_) entry.second.was_lost = false;
  for (const HostSlots& host : launched_) hosts_.at(host.name).has_worked = true;
}

std::optional<std::string> HostPool::find_launched(const std::string& name) const {
  std::optional<std::string> similar;
  for (const HostSlots& host : launched_) {
    for (const std::string& known : {host.name, hosts_.at(host.name).own_name}) {
      if (known == name) return host.name;
      if (!similar && without_domain(known) == without_domain(name)) similar = host.name;
    }
  }
  return similar;
}

std::optional<std::string> HostPool::find_crashed(const FailureReport& report) const {
  if (report.crashed_host) return find_launched(*report.crashed_host);
  if (!report.crashed_rank) return std::nullopt;
  int end = 0;
  for (const auto& [name, ranks] : launched_) {
    end += ranks;
    if (*report.crashed_rank < end) return name;
  }
  return std::nullopt;
}

Blame HostPool::blame(const FailureReport& report, Clock::time_point now) {
  Blame blame;
  std::set<std::string> lost;
  for (const std::string& reported : report.lost_hosts) {
    if (const auto name = find_launched(reported)) lost.insert(*name);
  }
  for (const std::string& name : lost) {
    if (!std::exchange(hosts_.at(name).was_lost, true)) blame.is_free = true;
    blame.messages.push_back(leave_out(name, "was lost", now));
  }
  if (!lost.empty()) return blame;

  const std::optional<std::string> crashed = find_crashed(report);
  blame = blame_new_hosts(crashed, now);
  if (blame.blames_new_hosts || !crashed) return blame;

  // Any fault of the program happens on some host, so only a second one there points to the host.
  const auto before = std::exchange(hosts_.at(*crashed).last_crash, now);
  const auto since = std::max(before.value_or(now), hosts_.at(*crashed).cooldown_end);
  if (before && now - since <= std::chrono::seconds(arguments_.cooldown_seconds.second)) {
    blame.messages.push_back(leave_out(*crashed, "had a rank fail again", now));
  }
  return blame;
}

// A host that lacks the data or has a bad GPU answers probes, but must not end a job that ran.
Blame HostPool::blame_new_hosts(const std::optional<std::string>& crashed, Clock::time_point now) {
  const auto has_worked = [&](const HostSlots& host) { return hosts_.at(host.name).has_worked; };
  std::set<std::string> suspects;
  for (const HostSlots& host : launched_) {
    if (!has_worked(host) && crashed.value_or(host.name) == host.name) suspects.insert(host.name);
  }
  if (suspects.empty() || std::ranges::none_of(launched_, has_worked)) return {};

  // The trainer names only the first rank that fails, so any other new host may have the same
  // fault.
  const bool is_first = !std::exchange(has_blamed_new_hosts_, true);
  int others = 0;
  for (const std::string& name : listed_) {
    const Host& host = hosts_.at(name);
    if (is_first || host.has_worked || now < host.cooldown_end || suspects.contains(name)) continue;
    leave_out(name, "", now);
    ++others;
  }
  Blame blame{.messages = {}, .is_free = is_first, .blames_new_hosts = true};
  for (const std::string& name : suspects) {
    // Its cool-down doubles once more, so that the others are next tried without it.
    if (others > 0) leave_out(name, "", now);
    blame.messages.push_back(leave_out(name, "had just joined when the job failed", now));
  }
  if (others > 0) {
    blame.messages.push_back(fmt::format("leaving out {} too, which may have the same fault",
                                         counted(others, "other new host")));
  }
  return blame;
}

std::string HostPool::leave_out(const std::string& name, const std::string& cause,
                                Clock::time_point now) {
  Host& host = hosts_.at(name);
  const std::chrono::seconds shortest(arguments_.cooldown_seconds.first);
  const std::chrono::seconds longest(arguments_.cooldown_seconds.second);
  const bool is_forgiven = now - host.cooldown_end > longest;
  host.cooldown = is_forgiven ? shortest : std::clamp(2 * host.cooldown, shortest, longest);
  host.cooldown_end = now + host.cooldown;
  host.state = State::unasked;
  host.has_worked = false;
  return fmt::format("{} {}, and is left out for {} s", name, cause, host.cooldown.count());
}

}  // namespace roundel::tool
