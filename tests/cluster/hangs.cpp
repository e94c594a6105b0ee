// Small programs in which a call to MPI, a write to standard error or a write to a file does not
// return. Usage: hangs NAME. Each rank prints what it caught, and "rank R: ended" once the
// library's destructors have returned.
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <thread>

#include "roundel/roundel.hpp"

namespace {

using namespace std::chrono_literals;
using roundel::Context;
using roundel::Reduction;
using Time = std::chrono::steady_clock;

/// The library's abort notices and liveness probes have this tag and the next.
constexpr int first_control_tag = 911;

std::atomic<const char*> stuck_call{""};
std::atomic<bool> transfer_has_begun{false};
std::atomic<bool> control_is_slow{false};
std::atomic<int> control_sent{0};
std::atomic<int> control_received{0};
std::atomic<bool> handler_was_called{false};

bool is_stuck(const char* call) { return std::strcmp(stuck_call, call) == 0; }

void hang_while_stuck(const char* call) {
  while (is_stuck(call)) std::this_thread::sleep_for(10ms);
}

void say(const std::string& text) {
  std::printf("rank %d: %s\n", roundel::launcher_rank(), text.c_str());
  std::fflush(stdout);
}

void attempt(const std::function<void()>& action) {
  try {
    action();
  } catch (const roundel::CommunicationError& error) {
    say(std::string("caught ") + error.what());
  }
}

/// Waits for both ranks, since the launcher ends all as soon as one exits without finalising MPI.
void barrier_without_mpi() {
  std::ofstream("arrived" + std::to_string(roundel::launcher_rank())).flush();
  while (!std::filesystem::exists("arrived0") || !std::filesystem::exists("arrived1")) {
    std::this_thread::sleep_for(10ms);
  }
}

void step(Context& context, const std::string& name = "g") {
  std::array values{1};
  context.allreduce(values, Reduction::sum, name);
  if (values[0] != context.size()) throw std::runtime_error("wrong sum");
}

void block_standard_error() {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_NONBLOCK) != 0) std::abort();
  while (write(ends[1], "x", 1) == 1) continue;
  fcntl(ends[1], F_SETFL, 0);
  dup2(ends[1], STDERR_FILENO);
}

void wait_for_handler() {
  while (!handler_was_called) std::this_thread::sleep_for(10ms);
}

void abort_and_go_on(Context& part, Context& whole) {
  step(part);
  if (part.rank() == 1) part.abort("no more");
  attempt([&] { step(part); });
  step(whole);
}

const std::map<std::string, std::function<void(Context&)>> scenarios{
    {"allreduce",
     [](Context& context) {
       stuck_call = "MPI_Testall";
       step(context, "new");
     }},
    {"send",
     [](Context& context) {
       stuck_call = "MPI_Isend";
       step(context);
     }},
    {"check",
     [](Context& context) {
       stuck_call = "MPI_Testall";
       for (;; std::this_thread::sleep_for(10ms)) context.check();
     }},
    {"probe",
     [](Context& context) {
       stuck_call = "MPI_Iprobe";
       if (context.rank() == 1) std::this_thread::sleep_for(500ms);
       if (context.rank() == 0) step(context);
       for (;; std::this_thread::sleep_for(10ms)) context.check();
     }},
    {"poll",
     [](Context& context) {
       stuck_call = "MPI_Testall";
       roundel::Work work = context.barrier_async();
       while (!work.done()) std::this_thread::sleep_for(10ms);
       work.wait();
     }},
    {"gradients",
     [](Context& context) {
       roundel::Gradients gradients(context, {{"w", {10}}});
       stuck_call = "MPI_Testall";
       gradients.ready("w");
       gradients.wait();
     }},
    {"destructors",
     [](Context& context) {
       roundel::Gradients gradients(context, {{"w", {10}}});
       stuck_call = "MPI_Testall";
       gradients.ready("w");
       const roundel::Work work = context.barrier_async();
     }},
    {"close", [](Context&) { stuck_call = "MPI_Testall"; }},
    {"free", [](Context&) { stuck_call = "MPI_Comm_free"; }},
    {"finalize", [](Context&) { stuck_call = "MPI_Finalize"; }},
    {"returns late",
     [](Context& context) {
       std::array values{1};
       transfer_has_begun = false;
       stuck_call = "the end of a transfer";
       attempt([&] { context.allreduce(values, Reduction::sum, "g"); });
       values[0] = -1;
       stuck_call = "";
       std::this_thread::sleep_for(500ms);
       say(values[0] == -1 ? "the tensor was left alone" : "the tensor was overwritten");
     }},
    {"blocked watchdog",
     [](Context&) {
       block_standard_error();
       stuck_call = "MPI_Testall";
       wait_for_handler();
     }},
    {"blocked deadline",
     [](Context& context) {
       block_standard_error();
       const roundel::CallDeadline deadline("for nothing", context.options());
       wait_for_handler();
     }},
    {"blocked log",
     [](Context& context) {
       block_standard_error();
       for (int line = 0; line < 3000; ++line) context.log(roundel::LogLevel::warning, "unread");
       step(context);
     }},
    {"frozen timeline",
     [](Context& context) {
       stuck_call = "pwrite";
       for (int turn = 0; turn < 20; ++turn) step(context);
     }},
    {"late to close",
     [](Context& context) {
       control_is_slow = true;
       if (context.rank() == 0) return;
       // Meanwhile rank 0 sends its liveness probe.
       while (!std::filesystem::exists("called")) std::this_thread::sleep_for(10ms);
     }},
    {"aborts a subset",
     [](Context& context) {
       if (std::optional<Context> set = context.subset({2, 1})) {
         abort_and_go_on(*set, context);
       } else {
         step(context);
       }
     }},
    {"aborts a subset last",
     [](Context& context) {
       std::optional<Context> set = context.subset({0, 1, 2});
       context.close();
       if (set->rank() == 1) set->abort("no more");
       attempt([&] { step(*set); });
     }},
    {"aborts a second context",
     [](Context& context) {
       Context second;
       abort_and_go_on(second, context);
     }},
    {"late",
     [](Context& context) {
       if (context.rank() == 1) std::this_thread::sleep_for(3s);
       step(context);
     }},
    {"starts late", [](Context&) {}},
    {"start", [](Context&) {}},
};

}  // namespace

int MPI_Testall(int count, MPI_Request* array_of_requests, int* flag,
                MPI_Status* array_of_statuses) {
  hang_while_stuck(__func__);
  const int code = PMPI_Testall(count, array_of_requests, flag, array_of_statuses);
  if (*flag != 0 && transfer_has_begun) hang_while_stuck("the end of a transfer");
  return code;
}

int MPI_Isend(const void* buf, int count, MPI_Datatype datatype, int dest, int tag, MPI_Comm comm,
              MPI_Request* request) {
  hang_while_stuck(__func__);
  const int code = PMPI_Isend(buf, count, datatype, dest, tag, comm, request);
  if (tag < first_control_tag) {
    transfer_has_begun = true;
  } else if (++control_sent == 1 && control_is_slow) {
    std::ofstream("called").flush();
  }
  return code;
}

int MPI_Recv(void* buf, int count, MPI_Datatype datatype, int source, int tag, MPI_Comm comm,
             MPI_Status* status) {
  if (tag >= first_control_tag) ++control_received;
  return PMPI_Recv(buf, count, datatype, source, tag, comm, status);
}

int MPI_Iprobe(int source, int tag, MPI_Comm comm, int* flag, MPI_Status* status) {
  hang_while_stuck(__func__);
  const int code = PMPI_Iprobe(source, tag, comm, flag, status);
  if (*flag != 0 && control_is_slow) {
    static const Time::time_point arrival = Time::now() + 500ms;
    *flag = Time::now() >= arrival ? 1 : 0;
  }
  return code;
}

int MPI_Comm_split_type(MPI_Comm comm, int split_type, int key, MPI_Info info, MPI_Comm* newcomm) {
  hang_while_stuck(__func__);
  return PMPI_Comm_split_type(comm, split_type, key, info, newcomm);
}

int MPI_Comm_free(MPI_Comm* comm) {
  hang_while_stuck(__func__);
  return PMPI_Comm_free(comm);
}

int MPI_Finalize() {
  hang_while_stuck(__func__);
  say("finalises, having sent " + std::to_string(control_sent) + " and received " +
      std::to_string(control_received));
  return PMPI_Finalize();
}

extern "C" ssize_t pwrite64(int fd, const void* buf, size_t n, off64_t offset) {
  hang_while_stuck("pwrite");
  return syscall(SYS_pwrite64, fd, buf, n, offset);
}

int main(int, char** argv) {
  const std::string name = argv[1];
  roundel::Options options;
  if (std::getenv("ROUNDEL_TEST_HANDLER") != nullptr) {
    options.on_failure = [](const roundel::Failure& failure) {
      say("told " + failure.message);
      handler_was_called = true;
    };
  }
  if (name == "start") stuck_call = "MPI_Comm_split_type";
  if (name == "starts late") {
    if (roundel::launcher_rank() == 1) std::this_thread::sleep_for(2s);
    int level = 0;
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
    std::atexit([] { MPI_Finalize(); });
    if (roundel::launcher_rank() == 1) std::this_thread::sleep_for(3s);
  }
  attempt([&] {
    Context context(options);
    step(context);
    // A rank that sticks now must not keep another from finishing that step.
    if (context.size() == 2) MPI_Barrier(MPI_COMM_WORLD);
    attempt([&] { scenarios.at(name)(context); });
  });
  say("ended");
  barrier_without_mpi();
}
