// The C API's step profiler and timeline.
#include <cstdint>

#include "bindings/c/boundary.hpp"
#include "roundel/profile.hpp"

struct roundel_profiler {
  roundel::StepProfiler profiler;
  roundel::Profile latest{};
};

namespace roundel::c_api {
namespace {

StepProfiler& profiler_of(roundel_profiler* handle) { return deref(handle, "profiler").profiler; }

StepPhase phase_of(roundel_step_phase phase) {
  return choice_of(phase, StepPhase::pause, "roundel_step_phase");
}

std::chrono::steady_clock::time_point time_point_of(std::int64_t nanoseconds) {
  if (nanoseconds < 0) throw UsageError("a time is negative. Take it from roundel_clock_ns().");
  return std::chrono::steady_clock::time_point(std::chrono::nanoseconds(nanoseconds));
}

}  // namespace
}  // namespace roundel::c_api

using namespace roundel;
using namespace roundel::c_api;

roundel_status roundel_profiler_create(roundel_context* context, int warm_up_steps,
                                       roundel_profiler** profiler) {
  return create(__func__, profiler, "profiler",
                [&] { return StepProfiler(context_of(context), warm_up_steps); });
}

roundel_status roundel_profiler_end_phase(roundel_profiler* profiler, roundel_step_phase phase) {
  return guard(__func__, [&] { profiler_of(profiler).end_phase(phase_of(phase)); });
}

roundel_status roundel_profiler_add(roundel_profiler* profiler, roundel_step_phase phase,
                                    double seconds) {
  return guard(__func__, [&] { profiler_of(profiler).add(phase_of(phase), seconds); });
}

roundel_status roundel_profiler_end_step(roundel_profiler* profiler) {
  return guard(__func__, [&] { profiler_of(profiler).end_step(); });
}

roundel_status roundel_profiler_end_step_with(roundel_profiler* profiler,
                                              const roundel_statistics* traffic) {
  return guard(__func__, [&] {
    const roundel_statistics given = read_struct(traffic, "traffic");
    if (given.transfer_time_ns < 0) throw UsageError("the transfer time is negative");
    profiler_of(profiler).end_step(
        {.bytes = given.bytes, .transfer_time = std::chrono::nanoseconds(given.transfer_time_ns)});
  });
}

roundel_status roundel_profiler_gather(roundel_profiler* profiler, roundel_verdict* verdict) {
  return guard(__func__, [&] {
    read_struct(verdict, "verdict");  // Refuses a bad struct before the other ranks see the call.
    Profile profile = profiler_of(profiler).gather();
    const Verdict& found = (profiler->latest = std::move(profile)).verdict;
    write_struct(verdict, "verdict",
                 {0, static_cast<roundel_limit>(found.limit), found.text.c_str(),
                  found.ranks.data(), found.ranks.size()});
  });
}

roundel_status roundel_profiler_figures(const roundel_profiler* profiler, int rank,
                                        roundel_rank_figures* figures) {
  return guard(__func__, [&] {
    const std::vector<RankFigures>& all = deref(profiler, "profiler").latest.figures.ranks;
    if (all.empty()) throw UsageError("there are no figures before roundel_profiler_gather()");
    if (rank < 0 || rank >= std::ssize(all))
      throw UsageError("there is no rank " + std::to_string(rank));
    const RankFigures& found = all[rank];
    write_struct(figures, "figures",
                 {0, found.steps, found.mean.data, found.mean.compute, found.mean.exchange,
                  found.mean.wait, found.mean.update, found.wall, found.bytes, found.transfer,
                  found.core_share, found.busy_cores});
  });
}

roundel_status roundel_profiler_destroy(roundel_profiler* profiler) {
  return destroy(__func__, profiler);
}

int64_t roundel_clock_ns(void) {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

roundel_status roundel_records_timeline(const roundel_context* context, bool* records) {
  return guard(__func__,
               [&] { deref(records, "records") = context_of(context).records_timeline(); });
}

roundel_status roundel_add_span(const roundel_context* context, const char* span_name,
                                int64_t begin_ns, int64_t end_ns, const char* track) {
  return guard(__func__, [&] {
    context_of(context).add_span(&deref(span_name, "span_name"), time_point_of(begin_ns),
                                 time_point_of(end_ns),
                                 track != nullptr ? track : Context::default_track);
  });
}

roundel_status roundel_start_timeline(roundel_context* context, const char* path) {
  return guard(__func__, [&] { context_of(context).start_timeline(name_of(path)); });
}

roundel_status roundel_stop_timeline(roundel_context* context) {
  return guard(__func__, [&] { context_of(context).stop_timeline(); });
}
