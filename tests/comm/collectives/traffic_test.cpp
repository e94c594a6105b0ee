// Counts what the library gives to MPI, through MPI's profiling interface. It runs on 14 ranks,
// which as nodes make a tree of three levels, with both equal and unequal halves.
#include <gtest/gtest.h>
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>
#include <optional>
#include <random>
#include <utility>

#include "support/mpi_world.hpp"

namespace {

struct Traffic {
  std::map<int, std::size_t> bytes_to{};  ///< By rank in MPI_COMM_WORLD.
  int sums_in_place = 0;
  int sums_between_buffers = 0;

  double bytes() const {
    double all = 0;
    for (const auto& [peer, sent] : bytes_to) all += static_cast<double>(sent);
    return all;
  }
};

std::mutex traffic_mutex;
Traffic traffic;

int rank_in_world(MPI_Comm comm, int rank) {
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Comm_group(comm, &group);
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  int translated = 0;
  MPI_Group_translate_ranks(group, 1, &rank, world, &translated);
  MPI_Group_free(&group);
  MPI_Group_free(&world);
  return translated;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
[[gnu::visibility("default")]] int MPI_Isend(const void* data, int count, MPI_Datatype type,
                                             int peer, int tag, MPI_Comm comm,
                                             MPI_Request* request) {
  const std::lock_guard lock(traffic_mutex);
  traffic.bytes_to[rank_in_world(comm, peer)] += count;
  return PMPI_Isend(data, count, type, peer, tag, comm, request);
}

[[gnu::visibility("default")]] int MPI_Iallreduce(const void* terms, void* sums, int count,
                                                  MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                                                  MPI_Request* request) {
  const std::lock_guard lock(traffic_mutex);
  if (type == MPI_FLOAT) {
    ++(terms == MPI_IN_PLACE ? traffic.sums_in_place : traffic.sums_between_buffers);
  }
  return PMPI_Iallreduce(terms, sums, count, type, op, comm, request);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace roundel::testing {
namespace {

template <class Body>
Traffic traffic_of(Body body) {
  const auto take = [] {
    const std::lock_guard lock(traffic_mutex);
    return std::exchange(traffic, {});
  };
  take();
  body();
  return take();
}

Options on_node(int node) {
  Options options = options_for(Layout::one_node);
  options.host_name = "node" + std::to_string(node);
  return options;
}

/// The terms differ so much in size that another order of additions gives other bits.
float term_of(int rank) {
  std::mt19937 random(rank);
  return std::ldexp(std::uniform_real_distribution<float>(-1, 1)(random), rank * 5 % 7);
}

float sum_in_tree(int first, int count) {
  if (count == 1) return term_of(first);
  const int left = count > 5 ? (count + 1) / 2 : count - 1;
  return sum_in_tree(first, left) + sum_in_tree(first + left, count - left);
}

bool all_equal(const Rows& rows, float value) {
  const auto* values = static_cast<const float*>(rows.tensor.data());
  return std::all_of(values, values + rows.tensor.count(), [&](float x) { return x == value; });
}

constexpr std::size_t elements = 600'001;
constexpr double tensor_bytes = elements * sizeof(float);

TEST(Traffic, SumsOfAnySizeFollowOneTreeAndSendNearlyTheLeast) {
  Context context(MPI_COMM_WORLD, on_node(world_rank()));
  const float sum = sum_in_tree(0, world_size());
  std::vector<float> values;
  Traffic sent;
  for (const std::size_t count : {std::size_t{3}, elements}) {
    values.assign(count, term_of(world_rank()));
    EXPECT_TRUE(all_equal(context.reduce_scatter(values, Reduction::sum), sum));
    sent = traffic_of([&] { context.allreduce(values, Reduction::sum); });
    EXPECT_EQ(std::ranges::count(values, sum), count);
  }
  EXPECT_LT(sent.bytes(), 1.03 * 2 * (world_size() - 1) / world_size() * tensor_bytes);
  EXPECT_LT(traffic_of([&] { context.broadcast(values, 5); }).bytes(), 2 * tensor_bytes);
}

TEST(Traffic, OnlyAlltoallMakesAFullMesh) {
  Context context(MPI_COMM_WORLD, on_node(world_rank()));
  const auto expect_few_peers = [](const char* name, auto body) {
    EXPECT_LE(traffic_of(body).bytes_to.size(), 10) << name;
  };
  const int size = world_size();
  std::vector<float> mine(1000 + world_rank(), 1);
  std::vector<float> part(1000);
  std::vector<float> whole(part.size() * size, 7);
  expect_few_peers("allgather", [&] { EXPECT_TRUE(all_equal(context.allgather(mine), 1)); });
  expect_few_peers("gather", [&] { EXPECT_TRUE(all_equal(context.gather(mine, 9), 1)); });
  expect_few_peers("scatter", [&] {
    context.scatter(world_rank() == 9 ? std::optional<ConstTensor>(whole) : std::nullopt, part, 9);
  });
  EXPECT_EQ(std::ranges::count(part, 7), part.size());
  expect_few_peers("sparse rows", [&] {
    const std::vector<std::int64_t> indices(part.size(), 0);
    EXPECT_TRUE(all_equal(context.allreduce_sparse(indices, part, Reduction::sum).values,
                          7000.0F * static_cast<float>(size)));
  });

  // Adasum adds gradients that are orthogonal.
  std::fill(whole.begin(), whole.end(), 0);
  std::fill_n(whole.begin() + 1000L * world_rank(), 1000, 2);
  expect_few_peers("adasum", [&] { context.allreduce(whole, Reduction::adasum); });
  EXPECT_EQ(std::ranges::count(whole, 2), whole.size());
  EXPECT_EQ(traffic_of([&] { context.alltoall(whole); }).bytes_to.size(), size - 1);
}

TEST(Traffic, ANodeWithOneRankLeavesAllRanksOfTheOthersAtWork) {
  const bool alone = world_rank() >= 12;
  Context context(MPI_COMM_WORLD, on_node(alone ? world_rank() : world_rank() / 4));
  std::vector<float> values(elements, 1);
  const Traffic sent = traffic_of([&] { context.allreduce(values, Reduction::sum); });
  EXPECT_EQ(std::ranges::count(values, world_size()), elements);
  EXPECT_NEAR(sent.bytes() / tensor_bytes, 2 * 4.0 / 5 / (alone ? 1 : 4), 0.01);

  // This takes more chunks than are in flight, and only one rank has anything to send.
  const std::vector<float> rows(world_rank() == 6 ? 4'500'000 : 0, 3);
  const Rows gathered = context.gather(rows, 13);
  EXPECT_EQ(gathered.tensor.count(), world_rank() == 13 ? 4'500'000 : 0);
  EXPECT_TRUE(all_equal(gathered, 3));
}

TEST(Traffic, MpisOwnAllreduceGetsSeparateBuffers) {
  Options options = on_node(world_rank());
  options.algorithm = Algorithm::mpi;
  Context context(MPI_COMM_WORLD, options);
  std::vector<float> values(50'000, 1);
  const Traffic sent = traffic_of([&] { context.allreduce(values, Reduction::sum); });
  EXPECT_EQ(std::ranges::count(values, world_size()), values.size());
  EXPECT_EQ(sent.sums_in_place, 0);
  EXPECT_EQ(sent.sums_between_buffers, 1);
}

}  // namespace
}  // namespace roundel::testing
