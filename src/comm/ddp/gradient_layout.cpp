#include "comm/ddp/gradient_layout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/engine/submission.hpp"
#include "comm/protocol/declaration.hpp"

namespace roundel::detail {
namespace {

using protocol::Kind;

void check_options(const GradientOptions& options) {
  const Reduction how = options.reduction;
  if (options.allow_unused &&
      (how == Reduction::min || how == Reduction::max || how == Reduction::product)) {
    throw UsageError("unused gradients count as zeros, which suits only a sum or an average");
  }
  const bool low_rank = options.compression == Compression::powersgd;
  if (low_rank && (options.powersgd_rank < 1 || options.powersgd_rank > PowerSgd::most_rank)) {
    throw UsageError(fmt::format("PowerSGD's rank must be from 1 to {}, not {}",
                                 PowerSgd::most_rank, options.powersgd_rank));
  }
  if (options.sharded && (low_rank || how == Reduction::adasum)) {
    throw UsageError("PowerSGD and Adasum need whole gradients, so these cannot be sharded");
  }
}

/// The error if the ranks' declarations differ; the same on all of them.
std::string compare_with_other_ranks(Job& job, const std::vector<protocol::Request>& mine) {
  std::vector<std::vector<protocol::Request>> of_rank;
  for (const std::string& bytes : job.ranks().gather(wire::encode(mine))) {
    of_rank.push_back(wire::decode<std::vector<protocol::Request>>(bytes));
  }
  return job.ranks().broadcast(job.rank() == 0 ? compare_declarations(of_rank, job.topology().hosts)
                                               : "");
}

}  // namespace

GradientLayout::GradientLayout(const Job& job, const std::vector<GradientSpec>& specs,
                               const GradientOptions& options)
    : options_(options),
      rank_(job.rank()),
      ranks_(job.size()),
      algorithm_(job.options().algorithm) {
  check_options(options);
  for (const GradientSpec& spec : specs) {
    ReduceOptions how(options.reduction);
    if (spec.exact && how.reduction == Reduction::adasum) how.reduction = Reduction::sum;
    if (!spec.exact && spec.type == DataType::float32) how.compression = options.compression;
    requests_.push_back(gradient_request(job, spec, options.memory, how));
    if (options.sharded && !spec.exact) requests_.back().signature.kind = Kind::reduce_scatter;
  }
  plan_ = plan_for(job.options().fusion_threshold);
}

void GradientLayout::declare(Job& job) {
  // These change what each step sends, so the ranks must agree on them too.
  std::vector<protocol::Request> compared = requests_;
  const bool low_rank = options_.compression == Compression::powersgd;
  if (options_.allow_unused) compared.push_back({"(allow_unused)", {}});
  if (low_rank) compared.push_back({fmt::format("(powersgd_rank {})", options_.powersgd_rank), {}});
  const std::string mismatch = compare_with_other_ranks(job, compared);
  if (!mismatch.empty()) throw MismatchError(mismatch);

  number_ = job.next_gradients_number();
  Collectives& collectives = job.collectives(options_.memory);
  memory_ = collectives.allocate_buckets(plan_.bytes);
  if (!low_rank) return;
  std::vector<PowerSgd::Gradient> matrices;
  for (const protocol::Request& request : requests_) {
    const bool compressed = request.signature.compression == Compression::powersgd;
    matrices.push_back({reinterpret_cast<float*>(address_of(matrices.size())),
                        compressed ? request.signature.shape : Shape{0}});
  }
  power_sgd_ = std::make_shared<PowerSgd>(collectives, matrices, options_.powersgd_rank);
}

void GradientLayout::retune(const protocol::Tuning& tuning) {
  plan_.buckets = plan_for(tuning.fusion_threshold).buckets;
  algorithm_ = tuning.algorithm;
}

protocol::BucketPlan GradientLayout::plan_for(std::size_t fusion_threshold) const {
  return plan_buckets(requests_, fusion_threshold);
}

std::byte* GradientLayout::address_of(std::size_t gradient) const {
  return memory_.mine.get() + plan_.offsets[gradient];
}

std::span<float> GradientLayout::compression_state() const {
  return power_sgd_ ? power_sgd_->state() : std::span<float>();
}

std::size_t GradientLayout::payload_bytes(const protocol::Bucket& bucket) const {
  const Compression compression = treatment_of(bucket).compression;
  if (compression == Compression::powersgd) return power_sgd_->payload_bytes(bucket.tensors);
  return bucket.bytes.size() / (compression == Compression::none ? 1 : 2);
}

template <class Visit>
void GradientLayout::for_each_shard(const protocol::Bucket& bucket, Visit visit) const {
  const std::size_t width = size_of(bucket.type);
  const std::size_t share_bytes = share(bucket.bytes, ranks_, 0).size();
  for (const std::size_t gradient : bucket.tensors) {
    const std::size_t start = plan_.offsets[gradient];
    const std::size_t end =
        std::min(start + requests_[gradient].signature.bytes(), bucket.bytes.end);
    for (std::size_t next = std::max(start, bucket.bytes.begin); next < end;) {
      const auto owner = static_cast<int>((next - bucket.bytes.begin) / share_bytes);
      const std::size_t stop = std::min(end, share(bucket.bytes, ranks_, owner).end);
      visit(owner, GradientShard{gradient, (next - start) / width, (stop - next) / width});
      next = stop;
    }
  }
}

std::vector<GradientShard> GradientLayout::shards() const {
  std::vector<GradientShard> mine;
  for (std::size_t gradient = 0; gradient < requests_.size(); ++gradient) {
    const protocol::Signature& signature = requests_[gradient].signature;
    if (signature.kind == Kind::allreduce) {
      mine.push_back({gradient, 0, element_count(signature.shape)});
    }
  }
  for (const protocol::Bucket& bucket : plan_.buckets) {
    if (treatment_of(bucket).kind != Kind::reduce_scatter) continue;
    for_each_shard(bucket, [&](int owner, const GradientShard& shard) {
      if (owner == rank_) mine.push_back(shard);
    });
  }
  std::stable_sort(mine.begin(), mine.end(),
                   [](const GradientShard& one, const GradientShard& other) {
                     return one.gradient < other.gradient;
                   });
  return mine;
}

OperationPointer GradientLayout::make_exchange(std::size_t position) const {
  const protocol::Bucket& bucket = plan_.buckets[position];
  const protocol::Signature& treatment = treatment_of(bucket);
  OperationPointer operation = make_operation(position);
  protocol::Signature& signature = operation->request.signature;
  const bool sharded = treatment.kind == Kind::reduce_scatter;
  signature.kind = sharded ? Kind::bucket_scatter : Kind::bucket;
  signature.reduction = treatment.reduction;
  signature.compression = treatment.compression;
  signature.algorithm = algorithm_;
  // Scattering and gathering are each half of an allreduce.
  operation->bucket->payload = payload_bytes(bucket) / (sharded ? 2 : 1);
  operation->bucket->power_sgd = power_sgd_;
  operation->bucket->matrices = bucket.tensors;

  if (signature.reduction != Reduction::adasum) {
    std::byte* data = memory_.mine.get() + bucket.bytes.begin;
    operation->tensors = {{data, data, element_count(signature.shape)}};
    return operation;
  }
  signature.shape = requests_[bucket.tensors.front()].signature.shape;
  for (const std::size_t gradient : bucket.tensors) {
    const Shape& shape = requests_[gradient].signature.shape;
    if (gradient != bucket.tensors.front()) signature.further_shapes.push_back(shape);
    operation->tensors.push_back(
        {address_of(gradient), address_of(gradient), element_count(shape)});
  }
  return operation;
}

std::vector<OperationPointer> GradientLayout::make_gathers(
    const std::vector<Tensor>& tensors) const {
  if (tensors.size() != requests_.size()) {
    throw UsageError(fmt::format("Gradients::gather() got {} tensors for {} gradients",
                                 tensors.size(), requests_.size()));
  }
  std::vector<OperationPointer> operations;
  for (std::size_t position = 0; position < plan_.buckets.size(); ++position) {
    const protocol::Bucket& bucket = plan_.buckets[position];
    if (treatment_of(bucket).kind != Kind::reduce_scatter) continue;
    for (const std::size_t gradient : bucket.tensors) check_like(tensors[gradient], gradient);
    Operation& operation = *operations.emplace_back(make_operation(position));
    operation.request.signature.kind = Kind::bucket_gather;
    operation.bucket->payload = bucket.bytes.size() / 2;
    for_each_shard(bucket, [&](int owner, const GradientShard& shard) {
      const std::size_t skipped = shard.begin * size_of(bucket.type);
      operation.bucket->gathered.push_back(
          {owner, plan_.offsets[shard.gradient] + skipped,
           static_cast<std::byte*>(tensors[shard.gradient].data()) + skipped, shard.count});
    });
  }
  return operations;
}

const protocol::Signature& GradientLayout::treatment_of(const protocol::Bucket& bucket) const {
  return requests_[bucket.tensors.front()].signature;
}

OperationPointer GradientLayout::make_operation(std::size_t position) const {
  const protocol::Bucket& bucket = plan_.buckets[position];
  std::string names = requests_[bucket.tensors.front()].name;
  if (bucket.tensors.size() > 1) names += " to " + requests_[bucket.tensors.back()].name;
  const auto count = static_cast<std::int64_t>(bucket.bytes.size() / size_of(bucket.type));
  auto operation = std::make_shared<Operation>();
  operation->request = {fmt::format("#{}.{}: {}", number_, position, names),
                        {.type = bucket.type, .shape = {count}, .memory = options_.memory}};
  operation->bucket = std::make_unique<BucketWork>(BucketWork{memory_, bucket.bytes});
  return operation;
}

void GradientLayout::check_like(const Tensor& tensor, std::size_t gradient) const {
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
