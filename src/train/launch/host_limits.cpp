#include "train/launch/host_limits.hpp"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>

namespace roundel::train {
namespace {

namespace fs = std::filesystem;

/// The number at that place in a cgroup's file, or 0 for a missing file, "max" and -1.
double cgroup_number(const fs::path& file, int place = 0) {
  std::ifstream words(file);
  std::string word;
  for (int left = place; left >= 0; --left) words >> word;
  return words ? std::max(std::atof(word.c_str()), 0.0) : 0;
}

/// Reads the files of both versions of cgroups, since a folder has only those of its own.
void add_cgroup(HostLimits& limits, const fs::path& folder) {
  struct stat status {};
  if (::stat(folder.c_str(), &status) != 0) return;
  const std::uint64_t identity = status.st_ino ^ (std::uint64_t{status.st_dev} << 32U);
  const double bytes =
      cgroup_number(folder / "memory.max") + cgroup_number(folder / "memory.limit_in_bytes");
  if (bytes > 0) limits.memory.push_back({"the job's cgroup allows", bytes, identity});
  const double quota =
      cgroup_number(folder / "cpu.max") + cgroup_number(folder / "cpu.cfs_quota_us");
  const double period =
      cgroup_number(folder / "cpu.max", 1) + cgroup_number(folder / "cpu.cfs_period_us");
  if (quota > 0 && period > 0) {
    limits.cores.push_back({"the job's cgroup allows", quota / period, identity});
  }
}

// Each line is ID:CONTROLLERS:PATH. Version 2 names no controllers, and version 1 mounts each list
// in a folder of that name. The limits of a cgroup's parents hold too.
void add_cgroups(HostLimits& limits, const fs::path& root) {
  std::ifstream lines(root / "proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(lines, id, ':') &&
                                          std::getline(lines, controllers, ':') &&
                                          std::getline(lines, path);) {
    fs::path folder = root / "sys/fs/cgroup" / controllers;
    add_cgroup(limits, folder);
    for (const fs::path& part : fs::path(path).relative_path()) add_cgroup(limits, folder /= part);
  }
}

}  // namespace

HostLimits read_host_limits(const fs::path& root) {
  HostLimits limits;
  const double installed =
      static_cast<double>(::sysconf(_SC_PHYS_PAGES)) * static_cast<double>(::sysconf(_SC_PAGESIZE));
  limits.memory.push_back({"this machine has", installed, /*identity=*/1});
  add_cgroups(limits, root);
  for (const auto& [resource, name] :
       {std::pair{RLIMIT_AS, "ulimit -v allows"}, {RLIMIT_DATA, "ulimit -d allows"}}) {
    if (rlimit limit{}; ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY) {
      limits.memory.push_back({name, static_cast<double>(limit.rlim_cur)});
    }
  }
  return limits;
}

HostLimits share_host_limits(Context& context) {
  HostLimits limits = read_host_limits();
  const std::uint64_t host = std::hash<std::string>()(context.host_name(context.rank()));
  for (std::vector<HostLimit>* kind : {&limits.memory, &limits.cores}) {
    std::vector<std::int64_t> keys;
    for (const HostLimit& limit : *kind) {
      keys.push_back(static_cast<std::int64_t>(host + limit.identity));
    }
    const Rows all = context.allgather(ConstTensor(keys.data(), {std::ssize(keys)}), "host limits");
    const Span<const std::int64_t> all_keys = all.view<const std::int64_t>();
    for (std::size_t index = 0; index < keys.size(); ++index) {
      HostLimit& limit = (*kind)[index];
      if (limit.identity != 0)
        limit.ranks = static_cast<int>(std::count(all_keys.begin(), all_keys.end(), keys[index]));
    }
  }
  return limits;
}

}  // namespace roundel::train
