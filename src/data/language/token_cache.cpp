// An entry is its payload, a footer in CBOR, and the footer's size. Its name comes from the paths
// and the recipe alone, so that the entry for a changed file replaces the stale one.
#include "data/language/token_cache.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "data/language/cache_folders.hpp"

namespace roundel::data {
namespace {

/// Raise this whenever the same files and recipe would give another entry.
constexpr int cache_version = 1;

/// Returns null for an entry that is damaged.
nlohmann::json read_cache_footer(const InputFile& file) {
  std::uint64_t bytes = 0;
  if (file.size() < sizeof bytes) return {};
  const std::uint64_t end = file.size() - sizeof bytes;
  file.read(end, &bytes, sizeof bytes);
  if (bytes > std::min<std::uint64_t>(end, 1 << 28)) return {};
  nlohmann::json footer = nlohmann::json::from_cbor(file.read_up_to(end - bytes, bytes),
                                                    /*strict=*/true, /*allow_exceptions=*/false);
  return footer.is_object() && footer["payload"] == end - bytes ? footer : nlohmann::json();
}

std::optional<CacheEntry> find_cache_entry(const std::string& path, const std::string& key) {
  if (!path_exists(path)) return std::nullopt;
  auto file = std::make_shared<const ShardFiles>(std::vector{path});
  nlohmann::json footer = read_cache_footer(*file->open(0));
  if (footer["key"] != key) return std::nullopt;
  return CacheEntry{std::move(file), std::move(footer["summary"])};
}

Descriptor open_cache_lock(const fs::path& path) {
  const fs::path folder = path.parent_path();
  int number = -1;
  int code = retry_fs(folder, [&](auto& error) { fs::create_directories(folder, error); });
  if (code == 0) {
    code = retry(path, [&] {
      number = ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
      return number < 0 ? errno : 0;
    });
  }
  if (code == 0) return Descriptor(number);
  throw InputError(folder, fmt::format("cannot hold the cache of tokens: {}. Set ROUNDEL_CACHE to "
                                       "a folder that you may write to",
                                       std::generic_category().message(code)));
}

/// Returns false on a file system without locks, where each rank then writes for itself.
bool wait_for_cache_lock(const Descriptor& lock) {
  while (::flock(lock.number(), LOCK_EX) != 0) {
    if (errno != EINTR) return false;
  }
  return true;
}

}  // namespace

CacheEntry open_cache_entry(const std::vector<std::string>& sources, const std::string& recipe,
                            const std::function<nlohmann::json(PartialFile&)>& write) {
  std::string identity = recipe;
  std::string key = fmt::format("version {}\n", cache_version);
  for (const std::string& source : sources) {
    const FileStatus status = InputFile(source).status();
    identity.append("\n").append(fs::absolute(source).lexically_normal().string());
    // Unlike the modification time, the status change time cannot be set back by `cp -p`.
    key += fmt::format("{} {}.{} {}.{}\n", status.st_size, status.st_mtim.tv_sec,
                       status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  }
  key += identity;
  const std::string path =
      token_cache_folder() / fmt::format("{:016x}.tokens", std::hash<std::string>()(identity));
  if (auto entry = find_cache_entry(path, key)) return std::move(*entry);

  const Descriptor lock = open_cache_lock(path + ".lock");
  const bool is_locked = wait_for_cache_lock(lock);
  if (auto entry = find_cache_entry(path, key)) return std::move(*entry);
  try {
    // Under the lock the name is fixed, so that what a killed job left behind is overwritten.
    PartialFile file(path, is_locked ? ".partial" : fmt::format(".{}", std::random_device()()));
    nlohmann::json footer = {{"key", key}, {"summary", write(file)}};
    footer["payload"] = file.size();
    const std::vector<std::uint8_t> bytes = nlohmann::json::to_cbor(footer);
    const std::uint64_t size = bytes.size();
    file.append_values(std::span(bytes));
    file.append_values(std::span(&size, 1));
    file.commit();
  } catch (const std::system_error& error) {
    throw SystemError(std::string(error.what()) + ". ROUNDEL_CACHE names the folder for tokens");
  }
  if (auto entry = find_cache_entry(path, key)) return std::move(*entry);
  throw SystemError(path, "was removed or replaced as soon as it was written");
}

}  // namespace roundel::data
