// Keeps what is slow to derive from a corpus in a file, so that one rank of one job derives it.
#pragma once

#include <functional>
#include <memory>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "data/formats/shard_files.hpp"
#include "data/language/partial_file.hpp"

namespace roundel::data {

struct CacheEntry {
  std::shared_ptr<const ShardFiles> file;  ///< What was written lies at the start of its one file.
  nlohmann::json summary;
};

/// Returns the entry for these files and this `recipe`, which names all else that it depends on.
/// If there is none, or the files have changed, `write` makes it and returns its summary, while
/// other processes wait. Throws InputError or SystemError.
CacheEntry open_cache_entry(const std::vector<std::string>& sources, const std::string& recipe,
                            const std::function<nlohmann::json(PartialFile&)>& write);

}  // namespace roundel::data
