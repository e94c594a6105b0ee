#include "roundel/run/host_list.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <map>
#include <sstream>

#include "data/formats/text_file.hpp"
#include "roundel/common/usage_error.hpp"
#include "roundel/run/restarts.hpp"

namespace roundel::tool {
namespace {

constexpr std::chrono::seconds listing_interval{1};

/// A bare number is refused, as it is more likely a count that has strayed than an address.
bool is_host_name(const std::string& name) {
  constexpr std::size_t max_length = 253;
  const std::string lower = data::lower_case(name);
  return name.size() <= max_length && name.find_first_not_of("0123456789") != std::string::npos &&
         name[0] != '-' && name[0] != '.' &&
         lower.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-._") == std::string::npos;
}

struct HostLine {
  std::string name;
  std::optional<int> slots;
};

int parse_slots(const std::string& text) {
  const std::optional<int> slots = data::to_number<int>(text);
  if (!slots || *slots < 0 || *slots > max_slots) {
    throw UsageError(fmt::format("slots must be a whole number from 0 to {}", max_slots));
  }
  return *slots;
}

HostLine parse_host_line(std::string_view line) {
  std::string spaced;
  for (const char letter : line) {
    spaced += letter == ':' || letter == '=' ? std::string{' ', letter, ' '} : std::string{letter};
  }
  std::istringstream words(spaced);
  HostLine host;
  words >> host.name;
  if (!is_host_name(host.name)) {
    throw UsageError(
        "expected one host's name, of letters, digits, hyphens and dots, or its IPv4 address");
  }
  std::optional<int> max;
  for (std::string key; words >> key;) {
    key = data::lower_case(key);
    std::string sign = "=";
    std::string value;
    if (key != ":") words >> sign;
    const bool is_count = key == ":" || key == "slots" || key == "cpu" || key == "count";
    std::optional<int>& target = is_count ? host.slots : max;
    if (!(words >> value) || sign != "=" || target ||
        (!is_count && key != "max_slots" && key != "max-slots")) {
      throw UsageError("expected NAME, NAME:SLOTS or NAME slots=SLOTS");
    }
    target = parse_slots(value);
  }
  if (max) host.slots = std::min(host.slots.value_or(*max), *max);
  return host;
}

}  // namespace

int total_slots(const HostList& hosts) {
  int total = 0;
  for (const HostSlots& host : hosts) total += host.slots;
  return total;
}

HostList parse_host_list(std::string_view text, std::optional<int> slots_per_host) {
  struct Mentions {
    std::size_t index = 0;
    int count = 0;
    std::optional<int> slots;
  };
  std::map<std::string, Mentions> mentions;
  HostList hosts;
  for (int number = 1; !text.empty(); ++number) {
    const std::string_view whole = data::take_line(text);
    const std::string_view line = data::trimmed(whole.substr(0, whole.find('#')));
    if (line.empty()) continue;
    try {
      const HostLine host = parse_host_line(line);
      Mentions& seen = mentions[data::lower_case(host.name)];
      if (seen.count++ == 0) {
        seen.index = hosts.size();
        hosts.push_back({host.name});
      }
      if (host.slots && seen.slots && host.slots != seen.slots) {
        throw UsageError(fmt::format("an earlier line gives this host slots={}", *seen.slots));
      }
      if (host.slots) seen.slots = host.slots;
      // PBS and LSF name a host once for each slot.
      hosts[seen.index].slots = seen.slots.value_or(slots_per_host.value_or(seen.count));
    } catch (const UsageError& error) {
      throw UsageError(
          fmt::format("line {}, {}: {}", number, data::quoted_excerpt(line), error.what()));
    }
  }
  std::erase_if(hosts, [](const HostSlots& host) { return host.slots == 0; });
  return hosts;
}

HostDiscovery::HostDiscovery(const ElasticArguments& arguments, LauncherProcess& launcher)
    : arguments_(arguments),
      launcher_(launcher),
      subject_(arguments.hostfile ? "--hostfile" : "--host-discovery-script") {}

std::optional<HostList> HostDiscovery::poll() {
  if (Clock::now() < next_listing_) return std::nullopt;
  try {
    const std::optional<std::string> text =
        arguments_.hostfile ? read_file(*arguments_.hostfile)
                            : run_script(arguments_.discovery_script.value_or(""));
    if (!text) return std::nullopt;
    next_listing_ = Clock::now() + listing_interval;
    const HostList hosts = parse_host_list(*text, arguments_.slots_per_host);
    if (std::exchange(is_failing_, false)) log_line(launcher_, subject_ + " lists hosts again");
    const bool is_confirmed = std::exchange(last_seen_, hosts) == hosts;
    if (accepted_ && (!is_confirmed || accepted_ == hosts)) return std::nullopt;
    return accepted_ = hosts;
  } catch (const std::runtime_error& error) {
    script_.reset();
    next_listing_ = Clock::now() + listing_interval;
    const std::string problem = subject_ + ": " + error.what();
    if (!accepted_) throw UsageError(problem);
    if (!std::exchange(is_failing_, true)) log_line(launcher_, problem + ". The last list stays");
    return std::nullopt;
  }
}

std::optional<std::string> HostDiscovery::read_file(const std::string& path) {
  if (!file_.valid()) {
    file_deadline_ = Clock::now() + std::chrono::seconds(arguments_.start_timeout_seconds);
    file_ = start_detached(
        [path] { return data::read_text(path, BackgroundCommand::max_output_bytes); });
  }
  if (file_.wait_for(std::chrono::milliseconds(5)) == std::future_status::ready) return file_.get();
  if (Clock::now() < file_deadline_) return std::nullopt;
  throw UsageError(fmt::format("{} was not read within {} s (--start-timeout)", path,
                               arguments_.start_timeout_seconds));
}

std::optional<std::string> HostDiscovery::run_script(const std::string& script) {
  if (!script_) {
    // The name of a file is not given to the shell, which would split it at spaces.
    std::error_code ignored;
    script_.emplace(launcher_,
                    std::filesystem::is_regular_file(script, ignored)
                        ? CommandLine{std::filesystem::path(".") / script}
                        : CommandLine{"sh", "-c", script},
                    std::chrono::seconds(arguments_.start_timeout_seconds));
  }
  if (!script_->is_over()) return std::nullopt;
  if (script_->has_flooded()) {
    throw UsageError(fmt::format("printed over {} MiB", BackgroundCommand::max_output_bytes >> 20));
  }
  const std::optional<int> status = script_->status();
  if (!status) {
    throw UsageError(
        fmt::format("did not end within {} s (--start-timeout)", arguments_.start_timeout_seconds));
  }
  if (*status != 0) {
    const std::string complaint = script_->complaint();
    throw UsageError(
        fmt::format("ended with status {}{}{}", *status, complaint.empty() ? "" : ": ", complaint));
  }
  std::string text = data::Decoder(std::nullopt).decode(script_->output());
  script_.reset();
  return text;
}

}  // namespace roundel::tool
