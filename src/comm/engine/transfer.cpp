#include "comm/engine/transfer.hpp"

#include <utility>

#include "comm/collectives/adasum.hpp"
#include "comm/collectives/sparse_rows.hpp"
#include "comm/engine/row_layout.hpp"

namespace roundel::detail {
namespace {

using protocol::Kind;
using protocol::Signature;

ReduceRule rule_of(const Signature& signature, int contributors) {
  Reduction reduction = signature.reduction;
  if (reduction == Reduction::weighted_average) reduction = Reduction::sum;
  if (signature.type != DataType::boolean) {
    return {signature.type, reduction, contributors, signature.algorithm};
  }
  const bool any = reduction == Reduction::sum || reduction == Reduction::max;
  return {DataType::uint8, any ? Reduction::max : Reduction::min, contributors};
}

/// Points the operation's result at the caller's output, or at new memory.
const Tensor& provide_output(Operation& operation, const Shape& shape, Collectives& collectives) {
  const Signature& signature = operation.request.signature;
  Rows& result = operation.rows->result.values;
  if (operation.rows->output) return result.tensor = *operation.rows->output;
  const std::size_t bytes = element_count(shape) * size_of(signature.type);
  result.storage =
      operation.rows->discarded ? collectives.scratch(bytes) : collectives.device().allocate(bytes);
  result.tensor = Tensor(result.storage.get(), signature.type, shape);
  if (signature.memory == Memory::device) result.tensor = result.tensor.on_device();
  return result.tensor;
}

std::byte* bytes_of(const Tensor& tensor) { return static_cast<std::byte*>(tensor.data()); }

}  // namespace

Transfers::Transfers(Job& job) : job_(job), host_reducer_(job.host_collectives()) {
  if (job.gpu_collectives() != nullptr) gpu_reducer_.emplace(*job.gpu_collectives());
}

EventPointer Transfers::run(std::span<const OperationPointer> batch, int contributors) {
  Operation& first = *batch.front();
  const Signature& signature = first.request.signature;
  Device& device = job_.collectives(signature.memory).device();
  for (const OperationPointer& operation : batch) {
    for (const EventPointer& ready : operation->inputs_ready) ready->hold(device.stream());
    operation->inputs_ready.clear();
  }
  switch (signature.kind) {
    case Kind::allreduce:
    case Kind::bucket:
      allreduce(batch, contributors);
      break;
    case Kind::bucket_scatter:
      scatter_bucket(batch.front(), contributors);
      break;
    case Kind::bucket_gather:
      gather_bucket(first);
      break;
    case Kind::broadcast:
      broadcast(batch);
      break;
    case Kind::reduce_scatter:
      reduce_scatter(batch.front(), contributors);
      break;
    case Kind::allgather:
    case Kind::alltoall:
      exchange_rows(first);
      break;
    case Kind::sparse_allreduce:
      allreduce_sparse(first, contributors);
      break;
    case Kind::declaration:
      first.declare(job_);
      break;
    case Kind::barrier:
    case Kind::join:
      break;  // The round did all that there is to do.
  }
  input_copy_ = nullptr;
  return device.mark(device.stream());
}

OperationPointer Transfers::stand_in_for(const protocol::Request& request) {
  const Signature& signature = request.signature;
  auto operation = std::make_shared<Operation>();
  operation->request = request;
  operation->weight = 0;
  operation->rows = std::make_shared<RowWork>();
  operation->rows->discarded = true;
  operation->rows->rows_to_rank.resize(job_.size());
  if (signature.kind == Kind::allgather || signature.kind == Kind::sparse_allreduce) {
    operation->tensors.push_back({nullptr, nullptr, 0});
    return operation;
  }

  Device& device = job_.collectives(signature.memory).device();
  operation->stand_in_memory = job_.collectives(signature.memory).scratch(signature.bytes());
  std::byte* next = operation->stand_in_memory.get();
  device.fill(next, signature.bytes(), neutral_pattern(rule_of(signature, 1)), device.stream());
  std::vector<Shape> shapes = signature.further_shapes;
  shapes.insert(shapes.begin(), signature.shape);
  for (const Shape& shape : shapes) {
    operation->tensors.push_back({next, next, element_count(shape)});
    next += element_count(shape) * size_of(signature.type);
  }
  return operation;
}

Reducer& Transfers::reducer_for(Memory memory) {
  return memory == Memory::host ? host_reducer_ : *gpu_reducer_;
}

ReducePlan Transfers::plan_reduction(std::span<const OperationPointer> batch, int contributors) {
  const Signature& signature = batch.front()->request.signature;
  const bool weighted = signature.reduction == Reduction::weighted_average;
  std::vector<double> total_weights;
  if (weighted) {
    for (const OperationPointer& operation : batch) total_weights.push_back(operation->weight);
    job_.host_collectives().allreduce_buffer(std::as_writable_bytes(std::span(total_weights)),
                                             {DataType::float64, Reduction::sum, 1});
  }
  tensors_.clear();
  for (std::size_t index = 0; index < batch.size(); ++index) {
    const Operation& operation = *batch[index];
    for (Conversion tensor : operation.tensors) {
      if (weighted) {
        tensor.scale *= operation.weight == 0 ? 0 : operation.weight / total_weights[index];
      }
      tensors_.push_back(tensor);
    }
  }
  return {rule_of(signature, contributors),
          weighted || signature.prescale != 1 || signature.postscale != 1, signature.postscale,
          signature.compression};
}

bool Transfers::reduces_in_place(const Operation& operation) const {
  const Signature& signature = operation.request.signature;
  return operation.bucket && signature.memory == Memory::host &&
         signature.compression == Compression::none &&
         (signature.reduction != Reduction::weighted_average ||
          job_.host_collectives().can_scale(operation.bucket->memory));
}

// A bucket is never fused with another, and has no prescale or postscale.
std::optional<double> Transfers::bucket_scale(const ReducePlan& plan) const {
  return plan.scaled ? std::optional(tensors_.front().scale) : std::nullopt;
}

void Transfers::allreduce(std::span<const OperationPointer> batch, int contributors) {
  const Operation& first = *batch.front();
  const Signature& signature = first.request.signature;
  const ReducePlan plan = plan_reduction(batch, contributors);
  if (signature.reduction == Reduction::adasum) {
    adasum(job_.collectives(signature.memory), job_.rank(), job_.size(), tensors_, signature.type,
           signature.postscale);
  } else if (signature.compression == Compression::powersgd) {
    first.bucket->power_sgd->reduce(reducer_for(signature.memory), first.bucket->matrices,
                                    plan.rule);
  } else if (contributors == job_.size() && reduces_in_place(first)) {
    job_.host_collectives().allreduce_bucket(first.bucket->memory, first.bucket->bytes, plan.rule,
                                             bucket_scale(plan));
  } else {
    reducer_for(signature.memory).allreduce(tensors_, plan);
  }
}

void Transfers::scatter_bucket(const OperationPointer& operation, int contributors) {
  const Signature& signature = operation->request.signature;
  const BucketWork& bucket = *operation->bucket;
  const ReducePlan plan = plan_reduction({&operation, 1}, contributors);
  if (reduces_in_place(*operation) && job_.host_collectives().shares_everything(bucket.memory)) {
    return job_.host_collectives().scatter_bucket(bucket.memory, bucket.bytes, plan.rule,
                                                  bucket_scale(plan));
  }
  std::vector<Range> shares = shares_of(bucket.bytes.size(), job_.size());
  Conversion tensor = tensors_[0];
  tensor.target += shares[job_.rank()].begin;
  const std::size_t width = size_of(signature.type);
  for (Range& range : shares) range = {range.begin / width, range.end / width};
  reducer_for(signature.memory).reduce_scatter(tensor, shares, job_.rank(), plan);
}

// The bucket, whose gradients have been used, is where the ranks' shards meet.
void Transfers::gather_bucket(const Operation& operation) {
  const Signature& signature = operation.request.signature;
  const BucketWork& bucket = *operation.bucket;
  Collectives& collectives = job_.collectives(signature.memory);
  std::byte* const mine = bucket.memory.mine.get();
  const bool shared = job_.host_collectives().shares_everything(bucket.memory);
  const auto copy_runs = [&](bool own) {
    tensors_.clear();
    for (const OwnedRun& run : bucket.gathered) {
      if ((run.owner == job_.rank()) != own) continue;
      std::byte* place = (shared ? bucket.memory.shared->part(run.owner) : mine) + run.offset;
      tensors_.push_back({own ? run.data : place, own ? place : run.data, run.count});
    }
    collectives.device().convert(tensors_, signature.type, signature.type, 1);
  };

  copy_runs(true);
  if (shared) {
    job_.fabric().barrier();
  } else {
    std::byte* const data = mine + bucket.bytes.begin;
    const std::vector<Range> shares = shares_of(bucket.bytes.size(), job_.size());
    collectives.exchange({data, std::vector(shares.size(), shares[job_.rank()]), data, shares,
                          shares[0].size(), true});
  }
  copy_runs(false);
  if (shared) job_.fabric().barrier();  // The next step's gradients must not overwrite it sooner.
}

void Transfers::broadcast(std::span<const OperationPointer> batch) {
  Segments segments;
  for (const OperationPointer& operation : batch) {
    for (const Conversion& tensor : operation->tensors) {
      segments.add(tensor.target, tensor.count * size_of(operation->request.signature.type));
    }
  }
  const Signature& signature = batch.front()->request.signature;
  job_.collectives(signature.memory).broadcast(segments, signature.root);
}

void Transfers::reduce_scatter(const OperationPointer& operation, int contributors) {
  const Signature& signature = operation->request.signature;
  const ReducePlan plan = plan_reduction({&operation, 1}, contributors);
  const Shape row(signature.shape.begin() + 1, signature.shape.end());
  const std::vector<std::int64_t>& splits = operation->rows->result.values.splits =
      even_splits(signature.shape[0], job_.size());
  const std::vector<Range> shares = ranges_of(splits, element_count(row));
  const Tensor& output = provide_output(*operation, with_rows(splits[job_.rank()], row),
                                        job_.collectives(signature.memory));

  Conversion tensor = tensors_[0];
  tensor.target = bytes_of(output);
  const std::byte* my_rows = tensor.source + shares[job_.rank()].begin * size_of(signature.type);
  tensor.source = safe_input(*operation, output, tensor.target == my_rows);
  reducer_for(signature.memory).reduce_scatter(tensor, shares, job_.rank(), plan);
}

void Transfers::exchange_rows(Operation& operation) {
  const Signature& signature = operation.request.signature;
  Collectives& collectives = job_.collectives(signature.memory);
  const RowLayout layout = agree_on_rows(job_, operation);
  operation.rows->result.values.splits = layout.from_rank;
  const Tensor& output =
      provide_output(operation, with_rows(layout.total, signature.shape), collectives);

  Parcels parcels = parcels_of(operation, layout, signature.bytes());
  parcels.target = bytes_of(output);
  const std::byte* my_rows = parcels.target + parcels.incoming[job_.rank()].begin;
  parcels.source =
      safe_input(operation, output, parcels.same_to_all && operation.tensors[0].source == my_rows);
  collectives.exchange(parcels);
}

// Every rank gathers all rows and merges them, on the host, in rank order.
void Transfers::allreduce_sparse(Operation& operation, int contributors) {
  const Signature& signature = operation.request.signature;
  Collectives& collectives = job_.collectives(signature.memory);
  const RowLayout layout = agree_on_rows(job_, operation);
  const auto gather = [&](const void* mine, void* all, std::size_t row_bytes) {
    Parcels parcels = parcels_of(operation, layout, row_bytes);
    parcels.source = static_cast<const std::byte*>(mine);
    parcels.target = static_cast<std::byte*>(all);
    job_.host_collectives().exchange(parcels);
  };

  std::vector<std::int64_t> indices(layout.total);
  gather(operation.rows->indices.data(), indices.data(), sizeof indices[0]);
  std::vector<std::byte> mine(operation.rows->indices.size() * signature.bytes());
  std::vector<std::byte> values(layout.total * signature.bytes());
  collectives.synchronise();
  collectives.copy_now(mine.data(), operation.tensors[0].source, mine.size());
  gather(mine.data(), values.data(), signature.bytes());

  MergedRows merged = merge_rows(indices, values.data(), element_count(signature.shape),
                                 rule_of(signature, contributors));
  const auto rows = static_cast<std::int64_t>(merged.indices.size());
  const Tensor& output = provide_output(operation, with_rows(rows, signature.shape), collectives);
  collectives.copy_now(output.data(), merged.values.data(), merged.values.size());
  operation.rows->result.values.splits = layout.from_rank;
  operation.rows->result.indices = std::move(merged.indices);
}

const std::byte* Transfers::safe_input(const Operation& operation, const Tensor& output,
                                       bool in_place) {
  const Signature& signature = operation.request.signature;
  const Conversion& input = operation.tensors[0];
  const std::size_t bytes = input.count * size_of(signature.type);
  if (in_place || !overlap(input.source, bytes, output.data(), output.bytes())) return input.source;
  Device& device = job_.collectives(signature.memory).device();
  input_copy_ = job_.collectives(signature.memory).scratch(bytes);
  device.copy(input_copy_.get(), input.source, bytes, device.stream());
  return input_copy_.get();
}

}  // namespace roundel::detail
