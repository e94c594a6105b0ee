#include "support/gpu_double/wait_sites.hpp"

#include <execinfo.h>
#include <link.h>

#include <algorithm>
#include <array>
#include <cstdio>

namespace roundel::gpu_double {
namespace {

/// Enough to get past the wrappers and polling loops that all waits share.
constexpr int max_callers = 10;

std::vector<std::string> callers_from(const void* nearest) {
  std::array<void*, 24> frames{};
  const auto end = frames.begin() + backtrace(frames.data(), frames.size());
  const std::uintptr_t program_start = _r_debug.r_map->l_addr;
  std::vector<std::string> callers;
  auto frame = std::find(frames.begin(), end, nearest);
  for (; frame != end && std::ssize(callers) < max_callers; ++frame) {
    // One less than a return address lies in the call itself.
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(*frame) - program_start - 1;
    std::array<char, 24> text{};
    std::snprintf(text.data(), text.size(), "%zx", address);
    callers.emplace_back(text.data());
  }
  return callers;
}

}  // namespace

bool WaitSites::drops(const char* call, const void* caller) {
  if (!settings_.list_waits && settings_.dropped_wait.empty()) return false;
  std::string line = call;
  bool dropped = false;
  for (const std::string& address : callers_from(caller)) {
    line += ' ' + address;
    dropped |= settings_.dropped_wait.find(call + (':' + address + ',')) != std::string::npos;
  }
  if (settings_.list_waits && listed_.insert(line).second) {
    std::fprintf(stderr, "gpu double: wait %s\n", line.c_str());
  }
  return dropped;
}

}  // namespace roundel::gpu_double
