// Small programs that go wrong, or nearly, in ways that need whole processes to show.
// Usage: scenarios NAME. Each rank prints "rank R: done", or its error.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <future>
#include <map>
#include <numeric>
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

/// Forks as a data loader does, while operations are in flight. One child exits at once, and the
/// other first tries everything that might disturb its parent.
void fork_children(Context& context) {
  std::array values{1};
  std::array echo{0};
  std::optional<Context> set = context.subset({1, 0, 2});
  roundel::Work recv = context.recv_async(echo, context.rank());
  for (const bool meddles : {false, true}) {
    const pid_t child = fork();
    if (child == 0) {
      int accepted = 0;
      const auto attempt = [&](const std::function<void()>& action) {
        try {
          action();
          ++accepted;
        } catch (const roundel::UsageError&) {
          // That is what a child should get.
        }
      };
      if (meddles) {
        attempt([&] { step(context); });
        attempt([&] { recv.wait_for(1ms); });
        attempt([] { Context{}; });
        recv = {};
        set.reset();
        context.close();
        context.abort("a child did it");
      }
      std::exit(accepted);
    }
    int status = -1;
    waitpid(child, &status, 0);
    if (status != 0) throw std::runtime_error("a child ended with " + std::to_string(status));
    step(context);
    step(*set);
  }
  context.send(values, context.rank());
  recv.wait();
}

/// Rank 0 waits for a message from the last rank, in short waits as Python does.
void receive_from_last(Context& context) {
  std::vector values(1'000'000, 1);
  if (is_last(context)) context.send(values, 0, 7);
  if (context.rank() != 0) return;
  roundel::Work work = context.recv_async(values, context.size() - 1, 7);
  while (!work.wait_for(20ms)) continue;
  work.wait();
}

const std::map<std::string, std::function<void(Context&)>>& scenarios() {
  static const std::map<std::string, std::function<void(Context&)>> all{
      {"gradients", exchange_gradients},
      {"forks", fork_children},
      {"late sender",
       [](Context& context) {
         if (is_last(context)) std::this_thread::sleep_for(1500ms);
         receive_from_last(context);
       }},
      {"frozen sender",
       [](Context& context) {
         if (is_last(context)) raise(SIGSTOP);
         receive_from_last(context);
       }},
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
      {"frozen inner rank",
       [](Context& context) {
         if (context.rank() == context.size() / 2) raise(SIGSTOP);
         step(context);
       }},
      {"aborts past a frozen rank",
       [](Context& context) {
         MPI_Barrier(MPI_COMM_WORLD);
         if (context.rank() == context.size() / 2) raise(SIGSTOP);
         if (context.rank() == 0) context.abort("the disk is on fire");
         step(context);
       }},
      {"every recv is late",
       [](Context& context) {
         std::array values{1};
         context.recv(values, (context.rank() + 1) % context.size());
       }},
      {"meets",
       [](Context& context) {
         std::vector<int> members(context.size());
         std::iota(members.begin(), members.end(), 0);
         Context set = context.subset_by_members(members);
         step(set);
         set.close();
         int value = context.rank();
         const roundel::Metrics means = roundel::average_metrics(
             context,
             {{"shared", {1.0 * value}}, {"of " + std::to_string(value % 3), {1.0 * value}}});
         std::printf("%zu means, with %g and %g\n", means.size(), means.at("shared").value,
                     means.at("of 2").value);
         const auto before = context.statistics().operations;
         const roundel::Metrics own =
             roundel::average_metrics(context, {{std::to_string(value), {1.0 * value}}});
         const bool took_few = context.statistics().operations - before <= 12;
         std::printf("%zu own names in %s steps, with %g\n", own.size(), took_few ? "few" : "many",
                     own.at("17").value);
         try {
           roundel::check_replicas(context, {{"value", roundel::Tensor(&value, {})}});
         } catch (const roundel::MismatchError& error) {
           std::printf("refused: %s\n", error.what());
         }
         if (is_last(context)) std::swap(members[0], members[1]);
         try {
           context.subset_by_members(members);
         } catch (const roundel::MismatchError& error) {
           std::printf("refused: %s\n", error.what());
         }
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
