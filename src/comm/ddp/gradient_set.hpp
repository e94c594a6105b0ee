// The state behind a Gradients object: its buckets, and how far the current step has got.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "comm/ddp/gradient_layout.hpp"
#include "comm/ddp/step_tuner.hpp"
#include "comm/engine/engine.hpp"
#include "roundel/gradients.hpp"

namespace roundel {

// A nested class would otherwise be exported with its owner.
class __attribute__((visibility("hidden"))) Gradients::State {
 public:
  State(std::shared_ptr<detail::Engine> engine, std::vector<GradientSpec> specs,
        const GradientOptions& options);

  const std::vector<GradientSpec>& specs() const { return specs_; }
  std::size_t bucket_count() const;
  std::vector<BucketInfo> buckets() const;
  std::size_t index_of(std::string_view name) const;
  Tensor tensor(std::size_t index) const;

  void ready(std::size_t index, Stream stream);
  /// Without a stream, the host waits for the GPU.
  bool wait(std::optional<Stream> stream);
  bool used(std::size_t index) const;
  void zero(Stream stream);
  void set_passes_per_step(int passes);
  void set_weight(double weight);
  std::vector<GradientShard> shards() const;
  void gather(const std::vector<Tensor>& tensors, std::optional<Stream> stream);
  Tensor compression_state() const;

 private:
  struct Bucket {
    detail::OperationPointer operation;  ///< Reused at every step.
    std::size_t missing = 0;             ///< Gradients that the step's last pass has yet to mark.
    std::vector<EventPointer> writes{};  ///< On a GPU, the ends of the writes to it in this step.
  };
  using Lock = std::lock_guard<std::mutex>;

  void declare();
  void make_buckets();
  Tensor in_my_memory(const Tensor& view) const;
  /// Throws the first error. Otherwise `stream`, or the host, follows the operations' ends.
  void follow(const std::vector<detail::OperationPointer>& operations,
              std::optional<Stream> stream);
  void tune();
  void check_index(std::size_t index) const;
  void check_between_steps(const char* call) const;
  void check_all_ready() const;
  bool in_last_pass() const { return passes_done_ + 1 == options_.passes_per_step; }
  EventPointer mark(Stream stream);
  void note_write(std::size_t index, const EventPointer& written);
  void release(std::size_t index, detail::Engine::Start start);
  bool completes_all_buckets(std::size_t index) const;
  void release_unmarked(Stream stream);
  std::vector<detail::OperationPointer> operations_of_step();
  void begin_pass();
  void begin_step();
  Device& device() const;

  std::shared_ptr<detail::Engine> engine_;
  std::vector<GradientSpec> specs_;
  GradientOptions options_;
  std::map<std::string, std::size_t, std::less<>> index_;
  detail::GradientLayout layout_;

  mutable std::mutex mutex_;
  std::optional<detail::StepTuner> tuner_;
  std::vector<Bucket> buckets_;
  std::vector<std::vector<std::size_t>> buckets_of_;  ///< By gradient.
  std::vector<bool> ready_in_pass_;
  std::size_t unready_ = 0;
  std::size_t unsent_buckets_ = 0;  ///< In this step.
  std::vector<std::uint8_t> written_in_step_;
  std::vector<std::uint8_t> used_;  ///< By any rank, in the step that ended last.
  int passes_done_ = 0;
  double weight_ = 1;
  EventPointer last_write_;
};

}  // namespace roundel
