// Attention with grouped queries: causal on sequences, and unmasked on dense values.
//
// A sample's queries are taken a block at a time, so the scores of only one block exist at once.
// A causal block meets only the keys up to its end, so most masked scores are never computed. The
// backward pass computes each block's probabilities again. If a back end fuses the op with
// first_token, each sample has only one query.
#include <algorithm>
#include <array>

#include "nn/backend/backend.hpp"
#include "nn/graph/op.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::nn {
namespace {

class AttentionOperator final : public Operator {
 public:
  explicit AttentionOperator(const PlanRequest& request)
      : backend_(request.backend),
        settings_(request.node().attributes<ops::Attention>()),
        layer_(request.node().index),
        sequence_(request.node().sources[0].type.sequence),
        length_(request.node().sources[0].type.shape[0]),
        first_only_(request.fuses("first_token")),
        cache_(backend_.memory().allocate<std::byte>(element_bytes_ * 2 * settings_.cache_length *
                                                     key_width_)) {}

  std::size_t scratch_bytes() const { return layout_.bytes(); }

  void forward(const Operands& operands) override {
    for (int sample = 0; sample < operands.samples; ++sample) {
      const int first_row = first_row_of(operands, sample);
      Heads inputs = heads_of(operands.inputs, first_row);
      const View output = queries_in(operands.output(), first_only_ ? sample : first_row);
      const int past = settings_.cache_length > 0 ? append_to_cache(operands, inputs) : 0;
      for_each_block(operands, sample, past, [&](const Block& block) {
        run_softmax(operands, inputs, block, false);
        for (int member = 0; member < group_; ++member) {
          gemm(per_head(probabilities_.in(operands), block, member, false),
               keys(inputs.values, block), queries(output, block, member));
        }
      });
    }
  }

  void backward(const Operands& operands) override {
    if (settings_.cache_length > 0) throw std::logic_error("attention with a cache cannot train");
    if (first_only_ && !operands.input_gradient().empty()) {
      backend_.memory().zero(operands.input_gradient());
    }
    for (int sample = 0; sample < operands.samples; ++sample) {
      const int first_row = first_row_of(operands, sample);
      const int rows = first_row_of(operands, sample + 1) - first_row;
      const Heads inputs = heads_of(operands.inputs, first_row);
      const Heads gradients = heads_of(operands.input_gradients, first_row);
      const View output_gradient =
          queries_in(operands.output_gradient(), first_only_ ? sample : first_row);
      // Every later block adds to the gradients of a key and a value, so those are summed in fp32.
      const DeviceSpan<float> sums{sums_.floats_in(operands), std::size_t{2} * rows * key_width_};
      backend_.memory().zero(sums);
      const View key_sums{sums_.in(operands), 2 * key_width_, true};
      const View value_sums{key_sums.values + sizeof(float) * key_width_, key_sums.stride, true};
      for_each_block(operands, sample, 0, [&](const Block& block) {
        backward_block(operands, block, inputs, output_gradient,
                       {gradients.queries, key_sums, value_sums});
      });
      for (const auto& [from, to] :
           {std::pair{key_sums, gradients.keys}, {value_sums, gradients.values}}) {
        if (to.values == nullptr) continue;
        kernels_.run(rows, LoadRows{key_width_, reinterpret_cast<float*>(from.values), from.stride,
                                    to.values, to.stride});
      }
    }
  }

 private:
  /// One sample's rows, in each of which the heads lie end to end. It is null if it is not needed.
  struct View {
    std::byte* values;
    std::int64_t stride;
    bool is_float = false;
  };
  struct Heads {
    View queries, keys, values;
  };
  struct Block {
    int first;  ///< Of the sample's queries.
    int queries;
    int keys;
    const std::int64_t* query_keys;

    std::int64_t stride() const { return static_cast<std::int64_t>(align_up(keys, 8)); }
  };

  bool is_causal() const { return sequence_ != TensorType::dense; }
  int first_row_of(const Operands& operands, int sample) const {
    return is_causal() ? operands.tokens[sequence_].first_rows[sample] : sample * length_;
  }

  View view(Activations tensor, std::int64_t row, int stride, int column) const {
    if (tensor.empty()) return {nullptr, stride};
    return {tensor.address() + element_bytes_ * (row * stride + column), stride};
  }
  View queries_in(Activations tensor, int row) const { return view(tensor, row, query_width_, 0); }

  Heads heads_of(const std::vector<Activations>& tensors, int row) const {
    if (tensors.size() == 3) {
      return {queries_in(tensors[0], row), view(tensors[1], row, key_width_, 0),
              view(tensors[2], row, key_width_, 0)};
    }
    const int stride = query_width_ + 2 * key_width_;
    return {view(tensors[0], row, stride, 0), view(tensors[0], row, stride, query_width_),
            view(tensors[0], row, stride, query_width_ + key_width_)};
  }

  /// Points `inputs` at the cached keys and values, and returns how many came before this pass.
  int append_to_cache(const Operands& operands, Heads& inputs) {
    const PackedTokens& packed = operands.tokens[sequence_];
    const int past = packed.first_position;
    if (operands.samples != 1 || past + packed.rows() > settings_.cache_length) {
      throw std::out_of_range("the key-value cache holds one sample, up to its length");
    }
    const auto bytes = static_cast<std::int64_t>(element_bytes_);
    for (const auto& [heads, column] : {std::pair{&inputs.keys, 0}, {&inputs.values, key_width_}}) {
      const View end = view(cache_.span(), past, 2 * key_width_, column);
      backend_.tensors().copy_columns({packed.rows(), bytes * key_width_, heads->values,
                                       bytes * heads->stride, end.values, bytes * end.stride});
      *heads = view(cache_.span(), 0, 2 * key_width_, column);
    }
    return past;
  }

  template <class Visit>
  void for_each_block(const Operands& operands, int sample, int past, const Visit& visit) const {
    const int start = first_row_of(operands, sample);
    const int rows = first_only_ ? 1 : first_row_of(operands, sample + 1) - start;
    for (int first = 0; first < rows; first += block_rows_) {
      const int count = std::min(block_rows_, rows - first);
      visit(is_causal() ? Block{first, count, past + first + count,
                                operands.tokens[sequence_].row_keys + start + first}
                        : Block{first, count, length_, operands.sample_indices.address() + sample});
    }
  }

  // Each GEMM is a batch over the key heads, with one `member` of each group of query heads.

  TypedMatrix queries(const View& heads, const Block& block, int member) const {
    const std::int64_t size = settings_.head_size;
    return {heads.values + element_bytes_ * (block.first * heads.stride + member * size),
            block.queries, size, heads.stride, group_ * size};
  }
  TypedMatrix keys(const View& heads, const Block& block) const {
    return {heads.values, block.keys,          settings_.head_size,
            heads.stride, settings_.head_size, heads.is_float};
  }
  TypedMatrix per_head(std::byte* matrices, const Block& block, int member, bool is_float) const {
    const std::int64_t size = block.queries * block.stride();
    return {matrices + (is_float ? sizeof(float) : element_bytes_) * member * size,
            block.queries,
            block.keys,
            block.stride(),
            group_ * size,
            is_float};
  }
  void gemm(const TypedMatrix& left, const TypedMatrix& right, const TypedMatrix& product,
            float scale = 1.0F, bool accumulate = false) const {
    kernels_.gemm(left, right, product, {scale, accumulate, settings_.key_heads});
  }

  void run_softmax(const Operands& operands, const Heads& inputs, const Block& block,
                   bool backward) const {
    for (int member = 0; member < group_; ++member) {
      gemm(queries(inputs.queries, block, member), keys(inputs.keys, block).transpose(),
           per_head(scores_.in(operands), block, member, true), settings_.scale);
    }
    kernels_.run(std::int64_t{settings_.heads} * block.queries,
                 AttentionSoftmax{block.keys, block.queries, is_causal(), block.stride(),
                                  scores_.floats_in(operands), probabilities_.in(operands),
                                  operands.training ? settings_.dropout : 0.0F, operands.random_key,
                                  layer_, block.query_keys, block.first,
                                  backward ? probability_gradient_.floats_in(operands) : nullptr,
                                  score_gradient_.in(operands)});
  }

  void backward_block(const Operands& operands, const Block& block, const Heads& inputs,
                      const View& output_gradient, const Heads& gradients) const {
    for (int member = 0; member < group_; ++member) {
      gemm(queries(output_gradient, block, member), keys(inputs.values, block).transpose(),
           per_head(probability_gradient_.in(operands), block, member, true));
    }
    run_softmax(operands, inputs, block, true);
    for (int member = 0; member < group_; ++member) {
      const TypedMatrix to_scores = per_head(score_gradient_.in(operands), block, member, false);
      gemm(per_head(probabilities_.in(operands), block, member, false).transpose(),
           queries(output_gradient, block, member), keys(gradients.values, block), 1.0F, true);
      gemm(to_scores.transpose(), queries(inputs.queries, block, member),
           keys(gradients.keys, block), settings_.scale, true);
      if (gradients.queries.values == nullptr) continue;
      gemm(to_scores, keys(inputs.keys, block), queries(gradients.queries, block, member),
           settings_.scale);
    }
  }

  /// In fp32 a result overwrites the floats that it is computed from.
  ScratchLayout::Part add_typed(ScratchLayout::Part floats) {
    return element_bytes_ == sizeof(float) ? floats : layout_.add(element_bytes_ * block_scores_);
  }

  Backend& backend_;
  TransformerKernels& kernels_ = backend_.transformer();
  ops::Attention settings_;
  int layer_;
  int sequence_;
  int length_;
  bool first_only_;
  int group_ = settings_.heads / settings_.key_heads;
  int query_width_ = settings_.heads * settings_.head_size;
  int key_width_ = settings_.key_heads * settings_.head_size;
  int block_rows_ = std::min(kernels_.query_block(), length_);
  std::size_t element_bytes_ = backend_.tensors().bytes({}, 1);
  std::size_t block_scores_ =
      align_up(std::max(length_, settings_.cache_length), 8) * block_rows_ * settings_.heads;
  Buffer<std::byte> cache_;  ///< Each row has a position's keys and then its values.
  ScratchLayout layout_;
  ScratchLayout::Part scores_ = layout_.add(sizeof(float) * block_scores_);
  ScratchLayout::Part probabilities_ = add_typed(scores_);
  ScratchLayout::Part probability_gradient_ = layout_.add(sizeof(float) * block_scores_);
  ScratchLayout::Part score_gradient_ = add_typed(probability_gradient_);
  ScratchLayout::Part sums_ = layout_.add(sizeof(float) * 2 * length_ * key_width_);
};

Plan plan_attention(const PlanRequest& request) {
  auto attention = std::make_unique<AttentionOperator>(request);
  Plan plan{
      .saves_input = true, .saves_other_inputs = true, .scratch_bytes = attention->scratch_bytes()};
  plan.implementation = std::move(attention);
  return plan;
}

Signature infer_attention(const OpCall& call) {
  const auto& settings = call.attributes<ops::Attention>();
  call.require_in_range(settings.key_heads > 0 && settings.heads % settings.key_heads == 0 &&
                        settings.dropout >= 0 && settings.dropout < 1 &&
                        settings.cache_length >= 0);
  TensorType output = call.inputs[0];
  if (output.shape.size() != 2) throw ShapeError(call.place + " needs tokens x features");
  if (output.sequence == TensorType::dense && settings.cache_length > 0) {
    throw ShapeError(call.place + ": only causal_attention can have a cache");
  }
  output.shape.back() = settings.heads * settings.head_size;
  TensorType keys = output;
  keys.shape.back() = settings.key_heads * settings.head_size;
  TensorType joined = output;
  joined.shape.back() += 2 * keys.shape.back();
  if (call.inputs != std::vector{output, keys, keys} && call.inputs != std::vector{joined}) {
    throw ShapeError(call.place + " needs queries, keys and values that fit its heads");
  }
  return {{output}};
}

}  // namespace

void register_attention(OpRegistry& ops) {
  ops["attention"] = {infer_attention, plan_attention, OnSequences::refused, 1, 3};
  ops["causal_attention"] = {infer_attention, plan_attention, OnSequences::causal, 1, 3};
}

}  // namespace roundel::nn
