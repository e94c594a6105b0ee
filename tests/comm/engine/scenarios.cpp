// Small programs that go wrong, or nearly, in ways that need whole processes to show.
// Usage: scenarios NAME. Each rank prints "rank R: done", or its error.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <map>
#include <thread>

#include "roundel/roundel.hpp"

namespace {

using namespace std::chrono_literals;
using roundel::Context;
using roundel::Reduction;

std::promise<roundel::Failure> told;

bool is_last(const Context& context) { return context.rank() == context.size() - 1; }

void step(Context& context, const std::string& name = "g") {
  std::array values{1};
  context.allreduce(values, Reduction::sum, name);
  if (values[0] != context.size()) throw std::runtime_error("wrong sum");
}

void exchange_gradients(Context& context) {
  for (int model = 0; model < 2; ++model) {
    roundel::GradientOptions options(Reduction::sum);
    options.sharded = model == 1;
    roundel::Gradients gradients(context, {{"w", {10'000'000}}}, options);
    const roundel::Span<float> view = gradients.view<float>("w");
    std::fill(view.begin(), view.end(), context.rank() + 1);
    gradients.ready("w");
    gradients.wait();
    gradients.gather({gradients.tensor("w")});
    const int sum = context.size() * (context.size() + 1) / 2;
    if (std::count(view.begin(), view.end(), sum) != 10'000'000)
      throw std::runtime_error("wrong sum");
  }
}

/// Stops this process, and has a child continue it after a while.
void suspend_for_three_seconds() {
  if (fork() == 0) {
    sleep(3);
    kill(getppid(), SIGCONT);
    _exit(0);
  }
  raise(SIGSTOP);
}

const std::map<std::string, std::function<void(Context&)>>& scenarios() {
  static const std::map<std::string, std::function<void(Context&)>> all{
      {"gradients", exchange_gradients},
      {"crossed", [](Context& context) { step(context, is_last(context) ? "b" : "a"); }},
      {"slow",
       [](Context& context) {
         if (is_last(context)) std::this_thread::sleep_for(3s);
         step(context);
       }},
      {"evaluates",
       [](Context& context) {
         const auto end = std::chrono::steady_clock::now() + 3 * context.options().dead_after;
         while (context.rank() == 0 && std::chrono::steady_clock::now() < end) continue;
         step(context);
       }},
      {"frozen",
       [](Context& context) {
         if (is_last(context)) raise(SIGSTOP);
         step(context);
       }},
      {"suspended",
       [](Context& context) {
         std::array values{1};
         roundel::Work work;
         if (!is_last(context)) work = context.allreduce_async(values, Reduction::sum, "g");
         std::this_thread::sleep_for(100ms);
         suspend_for_three_seconds();
         if (is_last(context)) step(context);
         work.wait();
       }},
      {"throws",
       [](Context& context) {
         if (is_last(context)) throw std::runtime_error("the disk is on fire");
         step(context);
       }},
      {"throws past a sleeper",
       [](Context& context) {
         if (context.rank() == 1) throw std::runtime_error("the disk is on fire");
         pause();
       }},
      {"exits past a sleeper",
       [](Context& context) {
         if (context.rank() != 1) pause();
         std::puts("rank 1: the disk is on fire");
         std::exit(3);
       }},
      {"is told of a frozen rank",
       [](Context& context) {
         if (is_last(context)) raise(SIGSTOP);
         // As if computing: no call to the library until the handler has run.
         const roundel::Failure failure = told.get_future().get();
         const roundel::Activity activity = context.activity();
         std::printf("rank %d was told by %s, lost %s, after %s\n", context.rank(),
                     failure.found_here ? "itself" : "another", failure.lost_hosts.at(0).c_str(),
                     activity.last_completed.c_str());
         context.barrier();
       }},
      {"aborts",
       [](Context& context) {
         if (is_last(context)) context.abort("the disk is on fire");
         try {
           step(context);
         } catch (const roundel::CommunicationError&) {
           context.barrier();  // The error must stick.
         }
       }},
      {"exits past a frozen rank",
       [](Context& context) {
         if (is_last(context)) raise(SIGSTOP);
         std::exit(0);
       }},
      {"exits", [](Context&) { std::exit(0); }},
      {"recovers",
       [](Context& context) {
         const auto refused = [](const std::function<void()>& action) {
           try {
             action();
           } catch (const roundel::Error& error) {
             std::printf("refused: %s\n", error.what());
           }
         };
         std::array tied{1, 2};
         refused([] { Context{MPI_COMM_NULL}; });
         refused([&] { context.allreduce_group({tied, {&tied[1], {1}}}, Reduction::sum); });
         if (!is_last(context)) refused([&] { roundel::Gradients(context, {{"w", {1}}}); });
         context.join();
         const roundel::Gradients later(context, {{"w", {1}}});
       }},
      {"finalises", [](Context&) { MPI_Finalize(); }},
  };
  return all;
}

}  // namespace

int main(int, char** argv) {
  const std::string name = argv[1];
  if (name == "absent" || std::getenv("ROUNDEL_TEST_THREADLESS") != nullptr) {
    MPI_Init(nullptr, nullptr);
    std::atexit([] { MPI_Finalize(); });
  }
  const int rank = roundel::launcher_rank();
  if (name == "absent" && rank == 1) pause();
  try {
    roundel::Options options;
    if (std::getenv("ROUNDEL_TEST_PAIRS") != nullptr) {
      options.host_name = "node" + std::to_string(rank / 2);
    }
    options.on_failure = [](const roundel::Failure& failure) { told.set_value(failure); };
    Context context(options);
    step(context);
    scenarios().at(name)(context);
    context.close();
  } catch (const std::exception& error) {
    std::printf("rank %d: %s\n", rank, error.what());
    std::fflush(stdout);
    std::this_thread::sleep_for(1500ms);  // The launcher ends the others as soon as one exits.
    std::_Exit(1);
  }
  std::printf("rank %d: done\n", rank);
}
