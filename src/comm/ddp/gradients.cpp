#include "roundel/gradients.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/ddp/gradient_set.hpp"

namespace roundel {

Gradients::Gradients(Context& context, std::vector<GradientSpec> specs,
                     const GradientOptions& options)
    : state_(std::make_unique<State>(context.engine_, std::move(specs), options)) {}

Gradients::Gradients(Gradients&& other) noexcept = default;
Gradients& Gradients::operator=(Gradients&& other) noexcept = default;
Gradients::~Gradients() = default;

const std::vector<GradientSpec>& Gradients::specs() const { return state_->specs(); }
std::size_t Gradients::index_of(std::string_view name) const { return state_->index_of(name); }
std::size_t Gradients::bucket_count() const { return state_->bucket_count(); }
std::vector<BucketInfo> Gradients::buckets() const { return state_->buckets(); }
Tensor Gradients::tensor(std::size_t index) const { return state_->tensor(index); }
void Gradients::ready(std::size_t index, Stream stream) { state_->ready(index, stream); }
bool Gradients::wait() { return state_->wait(std::nullopt); }
bool Gradients::wait(Stream stream) { return state_->wait(stream); }
bool Gradients::used(std::size_t index) const { return state_->used(index); }
void Gradients::zero(Stream stream) { state_->zero(stream); }
void Gradients::set_passes_per_step(int passes) { state_->set_passes_per_step(passes); }
void Gradients::set_weight(double weight) { state_->set_weight(weight); }
std::vector<GradientShard> Gradients::shards() const { return state_->shards(); }
void Gradients::gather(const std::vector<Tensor>& tensors) {
  state_->gather(tensors, std::nullopt);
}
void Gradients::gather(const std::vector<Tensor>& tensors, Stream stream) {
  state_->gather(tensors, stream);
}
Tensor Gradients::compression_state() const { return state_->compression_state(); }

Tensor Gradients::tensor_of_type(std::size_t index, DataType type) const {
  Tensor found = tensor(index);
  if (found.type() != type) {
    throw UsageError(fmt::format("gradient \"{}\" holds {}, but was viewed as {}",
                                 escape_controls(specs()[index].name), to_string(found.type()),
                                 to_string(type)));
  }
  return found;
}

}  // namespace roundel
