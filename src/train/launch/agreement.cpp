#include "train/launch/agreement.hpp"

#include <fmt/core.h>

#include <thread>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

struct World {
  World() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }
  int rank = 0;
  int size = 0;
};

int least_of_all_ranks(Context* context, int own, const char* name) {
  int least = own;
  if (context != nullptr) {
    context->allreduce(Tensor(&least, {1}), Reduction::min, name);
    return least;
  }
  // A blocking call would spin on a core that a slower rank may need.
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, &least, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE) == MPI_SUCCESS && done == 0;) {
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return least;
}

}  // namespace

void on_all_ranks(Context* context, const std::function<void()>& work, const char* name) {
  std::string problem;
  int status = 0;
  try {
    work();
  } catch (const data::InputError& error) {
    problem = error.what();
    status = status_bad_input;
  } catch (const data::SystemError& error) {
    problem = error.what();
    status = status_failed;
  }
  const World world;
  // The status travels in the last digit, below the rank.
  constexpr int statuses = 3;
  const int first = least_of_all_ranks(
      context, (status != 0 ? world.rank : world.size) * statuses + status, name);
  const int first_failed = first / statuses;
  if (first_failed == world.size) return;
  if (first_failed == world.rank) {
    if (first_failed > 0) {
      problem += context != nullptr
                     ? fmt::format(" (on rank {}, {})", world.rank, context->host_name(world.rank))
                     : fmt::format(" (on rank {})", world.rank);
    }
    print_error(problem);
  }
  throw JobEnded{first % statuses};
}

int first_rank_where(bool condition) {
  const World world;
  const int first = least_of_all_ranks(nullptr, condition ? world.rank : world.size, "");
  return first == world.size ? -1 : first;
}

}  // namespace roundel::train
