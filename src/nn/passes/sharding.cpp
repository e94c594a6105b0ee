#include "nn/passes/sharding.hpp"

#include <algorithm>
#include <map>

namespace roundel::nn {
namespace {

/// The moments from the first to the last at which one pass needs a block.
struct Visit {
  std::size_t block = 0;
  std::size_t first = SIZE_MAX;
  std::size_t last = 0;

  bool happens() const { return first <= last; }
  void include(std::size_t moment) {
    first = std::min(first, moment);
    last = std::max(last, moment);
  }
};

class BlockScheduler {
 public:
  BlockScheduler(Program& program, const BlockExchange& exchange)
      : program_(program), exchange_(exchange) {
    for (std::size_t block = 0; block < blocks_.size(); ++block) {
      for (const ParameterBlock::Member& member : blocks_[block].members)
        block_of_[member.parameter] = block;
      forward_.push_back({block});
    }
    backward_ = gradients_ = forward_;
    schedule_.windows.resize(blocks_.size());
  }

  BlockSchedule run() && {
    for (const Stage& stage : program_.stages) note_visits(stage);
    keep_last_blocks();
    gather(forward_, 0, &BlockSchedule::Windows::forward);
    // An evaluation ends at the loss, so nothing may be under way for the backward pass by then.
    gather(backward_, program_.loss_moment(), &BlockSchedule::Windows::backward);
    reduce();
    for (BlockSchedule::Windows& windows : schedule_.windows) {
      if (windows.backward == BlockSchedule::no_window) windows.backward = windows.forward;
    }
    std::ranges::stable_sort(schedule_.events, {}, [](const BlockEvent& event) {
      return std::pair(event.moment, event.kind);
    });
    return std::move(schedule_);
  }

 private:
  void include(const Stage& stage, std::vector<Visit>& visits, std::size_t moment) {
    for (const ParameterUse& use : stage.parameters) {
      const auto found = block_of_.find(use.index);
      if (found == block_of_.end()) continue;
      const std::size_t block = found->second;
      const bool travels = &visits == &gradients_ ? blocks_[block].requires_grad
                                                  : exchange_.resident_weights(block).empty();
      if (travels) visits[block].include(moment);
    }
  }

  void note_visits(const Stage& stage) {
    include(stage, forward_, stage.at.forward);
    if (stage.at.rerun) include(stage, backward_, *stage.at.rerun);
    if (!stage.requires_grad) return;
    if (!stage.plan.fuses_loss) include(stage, backward_, stage.at.backward);
    include(stage, gradients_, stage.at.backward);
    if (stage.recomputes_input) include(program_.source_of(stage), backward_, stage.at.backward);
  }

  /// The blocks with which the forward pass ends are those with which the backward pass begins.
  void keep_last_blocks() {
    std::size_t latest_first = 0;
    for (const Visit& visit : forward_) {
      if (visit.happens()) latest_first = std::max(latest_first, visit.first);
    }
    for (Visit& visit : forward_) {
      Visit& again = backward_[visit.block];
      if (visit.last < latest_first || !again.happens()) continue;
      visit.include(again.last);
      again = {visit.block};
    }
  }

  std::size_t add_window(std::size_t block, std::size_t first, std::size_t last) {
    program_.windows.push_back({{blocks_[block].size * sizeof(float), first, last}});
    return program_.windows.size() - 1;
  }

  void gather(std::vector<Visit> visits, std::size_t earliest,
              std::size_t BlockSchedule::Windows::*pass) {
    std::erase_if(visits, [](const Visit& visit) { return !visit.happens(); });
    std::ranges::stable_sort(visits, {}, &Visit::first);
    std::size_t start = earliest;
    for (std::size_t index = 0; index < visits.size(); ++index) {
      const Visit& visit = visits[index];
      if (index > 0 && visits[index - 1].first < visit.first) start = visits[index - 1].first;
      const std::size_t window = add_window(visit.block, start, visit.last);
      schedule_.windows[visit.block].*pass = window;
      schedule_.events.push_back({start, BlockEvent::start_allgather, visit.block, window});
      schedule_.events.push_back({visit.first, BlockEvent::finish_allgather, visit.block, window});
    }
  }

  void reduce() {
    std::erase_if(gradients_, [](const Visit& visit) { return !visit.happens(); });
    std::ranges::stable_sort(gradients_, {}, &Visit::last);
    for (const Visit& visit : gradients_) {
      const auto next = std::ranges::upper_bound(gradients_, visit.last, {}, &Visit::last);
      const std::size_t start = visit.last + 1;
      const std::size_t finish = next != gradients_.end() ? next->last + 1 : start + 1;
      const std::size_t window = add_window(visit.block, visit.first, finish - 1);
      schedule_.windows[visit.block].gradients = window;
      schedule_.events.push_back({start, BlockEvent::start_reduce_scatter, visit.block, window});
      schedule_.events.push_back({finish, BlockEvent::finish_reduce_scatter, visit.block, window});
    }
  }

  Program& program_;
  const BlockExchange& exchange_;
  const std::vector<ParameterBlock>& blocks_ = exchange_.blocks();
  std::map<std::size_t, std::size_t> block_of_;
  std::vector<Visit> forward_, backward_, gradients_;
  BlockSchedule schedule_;
};

}  // namespace

// Parameters are in the order of the forward pass, so a run of them is needed for a short time.
std::vector<ParameterBlock> plan_blocks(const std::vector<Parameter>& parameters, int ranks,
                                        bool with_frozen) {
  constexpr std::size_t alignment = device_alignment / sizeof(float);
  constexpr std::size_t max_size = std::size_t{8} << 20;
  constexpr std::size_t min_blocks = 32;
  const auto is_sharded = [&](const Parameter& parameter) {
    return parameter.role != Role::statistic && (parameter.requires_grad || with_frozen);
  };
  std::size_t total = 0;
  for (const Parameter& parameter : parameters)
    total += is_sharded(parameter) ? parameter.count() : 0;
  const std::size_t limit = std::min(max_size, total / min_blocks);

  std::vector<ParameterBlock> blocks;
  std::map<std::pair<bool, bool>, std::size_t> newest_of_kind;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    if (!is_sharded(parameter)) continue;
    const auto [newest, is_first] =
        newest_of_kind.try_emplace({parameter.requires_grad, parameter.is_saved});
    // A bias stays with its weight, however large that is.
    const bool is_vector = parameter.shape.size() < 2;
    if (is_first || (!is_vector && blocks[newest->second].size + parameter.count() > limit)) {
      newest->second = blocks.size();
      blocks.push_back({{}, 0, parameter.requires_grad, parameter.is_saved});
    }
    ParameterBlock& block = blocks[newest->second];
    block.members.push_back({index, block.size, parameter.count()});
    block.size += align_up(parameter.count(), alignment);
  }
  for (ParameterBlock& block : blocks) block.size = align_up(block.size, alignment * ranks);
  return blocks;
}

BlockSchedule schedule_blocks(Program& program, const BlockExchange& exchange) {
  return BlockScheduler(program, exchange).run();
}

}  // namespace roundel::nn
