#include "comm/engine/coordinator.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "base/wire.hpp"
#include "comm/protocol/fusion.hpp"

namespace roundel::detail {

static_assert(protocol::Negotiator::most_words <= Neighbourhood::most_words);

Coordinator::Coordinator(Job& job, Finish finish)
    : job_(job), finish_(std::move(finish)), transfers_(job), flights_(job) {
  if (job.rank() == 0) {
    arbiter_.emplace(
        job.topology().hosts,
        protocol::StallLimits{job.options().stall_warning, job.settings().late_rank_timeout(),
                              job.settings().late_rank_timeout_name()});
  }
  job.watch().describe_work_with([this] { return describe_work(); });
  job.watch().also_poll([this] { flights_.poll(); });
}

void Coordinator::accept(std::vector<OperationPointer>& operations) {
  const Duration now = clock_.elapsed();
  for (OperationPointer& operation : operations) {
    if (free_tickets_.empty()) {
      free_tickets_.push_back(accepted_.size());
      accepted_.emplace_back();
    }
    const protocol::Ticket ticket = free_tickets_.back();
    free_tickets_.pop_back();
    accepted_[ticket] = std::move(operation);
    negotiator_.submit(ticket, accepted_[ticket]->request, now);
  }
  operations.clear();
}

void Coordinator::run_round() {
  trace_.begin_round(free_tickets_.size() < accepted_.size());
  const std::span<const std::uint64_t> mine = negotiator_.contribute();
  words_.assign(mine.begin(), mine.end());
  job_.fabric().and_together(words_);
  outcome_.launches.clear();
  outcome_.partial_launches.clear();
  outcome_.rejections.clear();
  outcome_.ended_join.reset();
  if (negotiator_.conclude(words_, clock_.elapsed(), outcome_)) {
    job_.watch().isolate([this] { review(); });
  }
  trace_.end_negotiation(outcome_.launches.size() + outcome_.partial_launches.size() +
                         outcome_.rejections.size());

  job_.watchdog().hold_tensors();
  for (const protocol::Rejection& rejection : outcome_.rejections) {
    take_into_batch(rejection.ticket);
    batch_.back()->error = std::make_exception_ptr(MismatchError(rejection.error));
  }
  if (!batch_.empty()) finish_batch({});
  launch();
  job_.watchdog().release_tensors();
  flights_.poll();
  if (arbiter_) report_stalls();
  if (const Timeline* timeline = job_.timeline()) {
    const auto end_round = [this] { job_.timeline()->end_round(finished()); };
    timeline->collects_after_round(finished()) ? job_.watch().isolate(end_round) : end_round();
  }
  if (finished()) job_.watch().isolate([this] { wind_down(); });
}

std::vector<OperationPointer> Coordinator::abandon() {
  std::vector<OperationPointer> unfinished = std::exchange(batch_, {});
  unfinished.insert(unfinished.end(), accepted_.begin(), accepted_.end());
  accepted_.clear();
  return unfinished;
}

void Coordinator::review() {
  const std::vector<std::string> encoded =
      job_.ranks().gather(wire::encode(negotiator_.report(clock_.elapsed())));
  std::string ruling;
  if (arbiter_) {
    std::vector<protocol::Report> reports;
    reports.reserve(encoded.size());
    for (const std::string& bytes : encoded) {
      reports.push_back(wire::decode<protocol::Report>(bytes));
    }
    ruling = wire::encode(arbiter_->review(reports, clock_.elapsed()));
  }
  negotiator_.apply(wire::decode<protocol::Ruling>(job_.ranks().broadcast(std::move(ruling))),
                    outcome_);
}

void Coordinator::report_stalls() {
  const protocol::Stalls stalls = arbiter_->find_stalls(clock_.elapsed());
  if (!stalls.error.empty()) throw CommunicationError(stalls.error);
  if (!stalls.warning.empty()) job_.log().write(LogLevel::warning, stalls.warning);
}

void Coordinator::launch() {
  ready_.clear();
  for (const protocol::Ticket ticket : outcome_.launches) {
    ready_.push_back(&accepted_[ticket]->request.signature);
  }
  const auto fused = protocol::fuse(ready_, job_.options().fusion_threshold);
  trace_.end_fusion(ready_.size(), fused.size());
  for (const auto& positions : fused) {
    for (const std::size_t position : positions) take_into_batch(outcome_.launches[position]);
    transfer(job_.size());
  }
  for (const protocol::PartialLaunch& partial : outcome_.partial_launches) {
    if (partial.ticket) {
      take_into_batch(*partial.ticket);
    } else {
      batch_.push_back(transfers_.stand_in_for(partial.request));
    }
    transfer(job_.size() - static_cast<int>(partial.absent.size()));
  }
  if (outcome_.ended_join) {
    take_into_batch(*outcome_.ended_join);
    batch_.back()->last_joined = outcome_.last_joined;
    finish_batch({});
  }
}

// Inside one neighbourhood, only a declaration or a device's transfer calls MPI or NCCL. With
// several, the Engine has isolated the whole round.
void Coordinator::transfer(int contributors) {
  const protocol::Signature& signature = batch_.front()->request.signature;
  if (signature.memory == Memory::host && signature.kind != protocol::Kind::declaration) {
    return run_transfer(contributors);
  }
  job_.watch().isolate([this, contributors] { run_transfer(contributors); });
}

void Coordinator::run_transfer(int contributors) {
  Statistics gained{.operations = batch_.size(), .transfers = 1};
  for (const OperationPointer& operation : batch_) gained.bytes += operation->payload_bytes();
  if (job_.log().shows(LogLevel::trace)) {
    job_.log().write(LogLevel::trace,
                     fmt::format("transfer of {}: {}", describe_bytes(gained.bytes),
                                 describe_list(describe_work())));
  }
  const ActivityRecord::Transfer& launched =
      job_.activity().launch(batch_.front()->request, batch_.size());
  const Clock::time_point start = Clock::now();
  EventPointer finished;
  std::exception_ptr mismatch;
  const auto run = [&] {
    try {
      finished = transfers_.run(batch_, contributors);
    } catch (const MismatchError&) {
      mismatch = std::current_exception();
    }
  };
  batch_.front()->request.signature.memory == Memory::device ? may_hang(job_.watch(), run) : run();
  for (const OperationPointer& operation : batch_) {
    operation->finished = finished;
    operation->error = mismatch;
  }
  trace_.end_transfer(batch_, start, gained.bytes, /*queued=*/finished != nullptr);
  if (finished) {
    flights_.add(launched, std::move(finished));
  } else {
    job_.activity().complete(launched);
  }
  gained.transfer_time = Clock::now() - start;
  finish_batch(gained);
}

void Coordinator::take_into_batch(protocol::Ticket ticket) {
  batch_.push_back(std::move(accepted_[ticket]));
  free_tickets_.push_back(ticket);
}

void Coordinator::wind_down() {
  job_.watch().roll_call().finish(job_.fabric());
  if (job_.gpu_collectives() == nullptr) return;
  poll_until(job_.watch().of_device(), [&] { return flights_.poll(); });
  job_.gpu_collectives()->close_group();
}

void Coordinator::finish_batch(const Statistics& gained) {
  for (const OperationPointer& operation : batch_) operation->rows = nullptr;
  finish_(batch_, gained);
  batch_.clear();
}

std::vector<std::string> Coordinator::describe_work() const {
  if (batch_.empty()) return negotiator_.describe_pending();
  std::vector<std::string> descriptions;
  descriptions.reserve(batch_.size());
  for (const OperationPointer& operation : batch_) {
    descriptions.push_back(describe(operation->request.name, operation->request.signature.kind));
  }
  return descriptions;
}

}  // namespace roundel::detail
