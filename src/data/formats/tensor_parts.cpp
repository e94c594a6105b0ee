#include "data/formats/tensor_parts.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/formats/strings.hpp"

namespace roundel::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PartedTensor, shape, channels_last, offset, shard, start)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PartsIndex, folder, checksums, tensors)

namespace {

/// The limit is far above any model, and keeps the arithmetic on positions from overflowing.
bool lies_in_parts(const PartedTensor& tensor, std::size_t parts) {
  constexpr std::uint64_t limit = std::uint64_t{1} << 40;
  std::uint64_t count = 1;
  for (const std::int64_t size : tensor.shape) {
    if (size < 1 || __builtin_mul_overflow(count, size, &count)) return false;
  }
  return std::max({count, tensor.offset, tensor.shard, tensor.start}) < limit && tensor.shard > 0 &&
         (tensor.offset + count - 1) / tensor.shard < parts &&
         (!tensor.channels_last || tensor.shape.size() == 4);
}

}  // namespace

std::string PartsIndex::to_text() const { return nlohmann::json(*this).dump(); }

std::string part_path(const std::string& folder, std::size_t part) {
  return fs::path(folder) / fmt::format("part-{:05}.safetensors", part);
}

TensorParts::TensorParts(std::string path, const std::string& text) : path_(std::move(path)) {
  try {
    nlohmann::json::parse(text).get_to(index_);
  } catch (const nlohmann::json::exception&) {
    throw InputError(path_, "its list of parts is malformed");
  }
  if (!std::ranges::all_of(index_.folder, [](char c) { return c > ' ' && c < 127 && c != '/'; })) {
    throw InputError(path_, "its parts are not in a folder beside it");
  }
  for (const auto& [name, tensor] : index_.tensors) {
    if (!lies_in_parts(tensor, index_.checksums.size()))
      throw InputError(path_, "tensor " + quoted_excerpt(name) + " lies outside its parts");
  }
  // The parts are beside the file itself, and not beside a link to it.
  fs::path real;
  const int code =
      retry_fs(path_, [&](std::error_code& error) { real = fs::canonical(path_, error); });
  if (code != 0) throw OpenError(path_, std::generic_category().message(code));
  folder_ = real.parent_path() / index_.folder;
}

std::shared_ptr<const SafetensorsFile> TensorParts::open(std::size_t part) const {
  constexpr std::size_t max_open_parts = 128;
  const std::scoped_lock lock(mutex_);
  if (const auto found = open_parts_.find(part); found != open_parts_.end()) return found->second;
  const std::string path = part_path(folder_, part);
  // A part that is only out of reach may well be sound, and opening it says so.
  const auto look = [&] { return ::access(path.c_str(), F_OK) == 0 ? 0 : errno; };
  if (retry(path, look, is_read_fault) == ENOENT)
    throw InputError(path_, "its part " + path + " is missing");
  auto file = std::make_shared<const SafetensorsFile>(path);
  if (file->parts() != nullptr || file->tensor(part_tensor).type != "F32")
    throw InputError(path, "is not a part of a checkpoint");
  // Reads go round the parts in order, so closing the newest lets most of the others be reused.
  if (open_parts_.size() == max_open_parts) open_parts_.erase(std::prev(open_parts_.end()));
  return open_parts_[part] = std::move(file);
}

void TensorParts::read_as_stored(const PartedTensor& tensor, std::uint64_t first,
                                 std::span<float> target) const {
  for (std::uint64_t position = tensor.offset + first; !target.empty();) {
    const std::uint64_t inside = position % tensor.shard;
    const std::size_t count = std::min<std::uint64_t>(target.size(), tensor.shard - inside);
    const std::shared_ptr<const SafetensorsFile> part = open(position / tensor.shard);
    const StoredTensor& values = part->tensor(part_tensor);
    if (tensor.start + inside + count > values.count)
      throw InputError(part->path(), "is too short to be a part of " + path_);
    part->read_floats(values, tensor.start + inside, count, target.data());
    position += count;
    target = target.subspan(count);
  }
}

void TensorParts::read(const std::string& name, std::uint64_t first,
                       std::span<float> target) const {
  const PartedTensor& tensor = index_.tensors.at(name);
  if (!tensor.channels_last || target.empty()) return read_as_stored(tensor, first, target);
  // The two layouts differ only inside each filter, so whole filters are read.
  const auto channels = static_cast<std::uint64_t>(tensor.shape[1]);
  const auto taps = static_cast<std::uint64_t>(tensor.shape[2] * tensor.shape[3]);
  const std::uint64_t filter = channels * taps;
  const std::uint64_t skipped = first % filter;
  std::vector<float> stored((skipped + target.size() + filter - 1) / filter * filter);
  read_as_stored(tensor, first - skipped, stored);
  for (std::uint64_t index = skipped; index < skipped + target.size(); ++index) {
    const std::uint64_t inside = index % filter;
    target[index - skipped] = stored[index - inside + inside % taps * channels + inside / taps];
  }
}

void TensorParts::verify(std::size_t part) const {
  const std::shared_ptr<const SafetensorsFile> file = open(part);
  if (file->checksum(file->tensor(part_tensor)) != index_.checksums[part])
    throw InputError(path_, "its part " + file->path() + " fails its checksum");
}

}  // namespace roundel::data
