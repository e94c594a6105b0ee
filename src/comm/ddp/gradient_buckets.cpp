#include "comm/ddp/gradient_buckets.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.hpp"
#include "comm/engine/submission.hpp"

namespace roundel::detail {
namespace {

using protocol::Kind;

bool is_sharded(const protocol::Signature& gradient) {
  return gradient.kind == Kind::reduce_scatter;
}

}  // namespace

GradientBuckets::GradientBuckets(const ProcessGroup& group, const std::vector<GradientSpec>& specs,
                                 const GradientOptions& options)
    : options_(options),
      rank_(group.rank()),
      ranks_(group.size()),
      algorithm_(group.options().algorithm) {
  const Reduction how = options.reduction;
  if (options.allow_unused &&
      (how == Reduction::min || how == Reduction::max || how == Reduction::product)) {
    throw UsageError("unused gradients count as zeros, which suits only a sum or an average");
  }
  hook_options_ = check_hook_options(options);
  for (const GradientSpec& spec : specs)
    requests_.push_back(gradient_request(group, spec, options));
  plan_ = plan_buckets(requests_, group.options().fusion_threshold);
}

void GradientBuckets::declare(ProcessGroup& group) {
  // These options change what each step sends, so the ranks must agree on them too.
  std::vector<protocol::Request> compared = requests_;
  if (options_.allow_unused) compared.push_back({"(allow_unused)", {}});
  if (!hook_options_.empty()) compared.push_back({hook_options_, {}});
  const RankGroups lists =
      group.ranks().reduce_object(RankGroups::of(group.rank(), wire::encode(compared)));
  const std::string mismatch = group.ranks().broadcast(
      group.rank() == 0 ? protocol::describe_declaration_mismatch(lists, group.topology().hosts)
                        : "");
  if (!mismatch.empty()) throw MismatchError(mismatch);

  number_ = group.next_gradients_number();
  Collectives& collectives = group.collectives(options_.memory);
  memory_ = collectives.allocate_buckets(plan_.bytes);
  std::vector<Tensor> compressed(requests_.size());
  for (std::size_t gradient = 0; gradient < requests_.size(); ++gradient) {
    const protocol::Signature& signature = requests_[gradient].signature;
    if (signature.compression == Compression::none) continue;
    compressed[gradient] = Tensor(address_of(gradient), signature.type, signature.shape);
  }
  hooks_.add_stateful_hook(collectives, options_, compressed);
}

template <class Visit>
void GradientBuckets::for_each_shard(const protocol::Bucket& bucket, Visit visit) const {
  const std::size_t width = size_of(bucket.type);
  const std::size_t shard_bytes = shard_of(bucket.bytes, ranks_, 0).size();
  for (const std::size_t gradient : bucket.tensors) {
    const std::size_t start = plan_.offsets[gradient];
    const std::size_t end =
        std::min(start + requests_[gradient].signature.bytes(), bucket.bytes.end);
    for (std::size_t next = std::max(start, bucket.bytes.begin); next < end;) {
      const auto owner = static_cast<int>((next - bucket.bytes.begin) / shard_bytes);
      const std::size_t stop = std::min(end, shard_of(bucket.bytes, ranks_, owner).end);
      visit(owner, GradientShard{gradient, (next - start) / width, (stop - next) / width});
      next = stop;
    }
  }
}

std::vector<GradientShard> GradientBuckets::shards() const {
  std::vector<GradientShard> mine;
  for (std::size_t gradient = 0; gradient < requests_.size(); ++gradient) {
    const protocol::Signature& signature = requests_[gradient].signature;
    if (!is_sharded(signature)) mine.push_back({gradient, 0, element_count(signature.shape)});
  }
  for (const protocol::Bucket& bucket : plan_.buckets) {
    if (!is_sharded(signature_of(bucket))) continue;
    for_each_shard(bucket, [&](int owner, const GradientShard& shard) {
      if (owner == rank_) mine.push_back(shard);
    });
  }
  std::stable_sort(mine.begin(), mine.end(),
                   [](const auto& a, const auto& b) { return a.gradient < b.gradient; });
  return mine;
}

OperationPointer GradientBuckets::make_reduction(std::size_t position) const {
  const protocol::Bucket& bucket = plan_.buckets[position];
  const protocol::Signature& first = signature_of(bucket);
  OperationPointer operation =
      make_operation(position, is_sharded(first) ? Kind::bucket_scatter : Kind::bucket);
  protocol::Signature& signature = operation->request.signature;
  signature.reduction = first.reduction;
  signature.compression = first.compression;
  signature.algorithm = algorithm_;
  BucketWork& work = *operation->bucket;
  work.bucket.gradients = bucket.tensors;
  work.hook = hooks_.select(signature);
  // A reduce-scatter and an allgather each move half of what an allreduce does.
  work.payload_bytes = payload_bytes(bucket) / (is_sharded(first) ? 2 : 1);

  if (!signature.needs_whole_tensors()) {
    std::byte* data = memory().data() + bucket.bytes.begin;
    operation->tensors = {{data, data, element_count(signature.shape)}};
    return operation;
  }
  signature.shape = first.shape;
  for (const std::size_t gradient : bucket.tensors) {
    const Shape& shape = requests_[gradient].signature.shape;
    if (gradient != bucket.tensors.front()) signature.further_shapes.push_back(shape);
    operation->tensors.push_back(
        {address_of(gradient), address_of(gradient), element_count(shape)});
  }
  return operation;
}

std::vector<OperationPointer> GradientBuckets::make_gathers(
    const std::vector<Tensor>& tensors) const {
  if (tensors.size() != requests_.size()) {
    throw UsageError(fmt::format("Gradients::gather() got {} tensors for {} gradients",
                                 tensors.size(), requests_.size()));
  }
  std::vector<OperationPointer> operations;
  for (std::size_t position = 0; position < plan_.buckets.size(); ++position) {
    const protocol::Bucket& bucket = plan_.buckets[position];
    if (!is_sharded(signature_of(bucket))) continue;
    for (const std::size_t gradient : bucket.tensors) check_like(tensors[gradient], gradient);
    Operation& operation = *operations.emplace_back(make_operation(position, Kind::bucket_gather));
    operation.bucket->hook = hooks_.select(operation.request.signature);
    operation.bucket->payload_bytes = bucket.bytes.size() / 2;
    for_each_shard(bucket, [&](int, const GradientShard& shard) {
      const std::size_t skipped = shard.begin * size_of(bucket.type);
      operation.tensors.push_back(
          {address_of(shard.gradient) + skipped,
           static_cast<std::byte*>(tensors[shard.gradient].data()) + skipped, shard.count});
    });
  }
  return operations;
}

OperationPointer GradientBuckets::make_operation(std::size_t position, Kind kind) const {
  const protocol::Bucket& bucket = plan_.buckets[position];
  std::string names = requests_[bucket.tensors.front()].name;
  if (bucket.tensors.size() > 1) names += " to " + requests_[bucket.tensors.back()].name;
  const auto count = static_cast<std::int64_t>(bucket.bytes.size() / size_of(bucket.type));
  auto operation = std::make_shared<Operation>();
  operation->request = {
      fmt::format("#{}.{}: {}", number_, position, names),
      {.kind = kind, .type = bucket.type, .shape = {count}, .memory = options_.memory}};
  operation->bucket = std::make_unique<BucketWork>(BucketWork{{memory_, bucket.bytes, {}}});
  return operation;
}

void GradientBuckets::check_like(const Tensor& tensor, std::size_t gradient) const {
  const protocol::Signature& wanted = requests_[gradient].signature;
  if (tensor.data() != nullptr && tensor.type() == wanted.type &&
      tensor.memory() == wanted.memory && tensor.bytes() == wanted.bytes()) {
    return;
  }
  throw UsageError(fmt::format(
      "Gradients::gather(): the tensor for \"{}\" is {}{} {} in {} memory, but must be {} {} in {} "
      "memory",
      escape_controls(requests_[gradient].name), tensor.data() == nullptr ? "null " : "",
      to_string(tensor.type()), to_string(tensor.shape()), to_string(tensor.memory()),
      to_string(wanted.type), to_string(wanted.shape), to_string(wanted.memory)));
}

}  // namespace roundel::detail
