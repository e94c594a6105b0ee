// The conformance suite: operations whose results are rows, and tensors of many chunks.
#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>

#include "comm/conformance.hpp"

namespace roundel::testing {
namespace {

using Counts = std::vector<std::int64_t>;

std::int64_t sum_of_first(const Counts& counts, int length) {
  return std::accumulate(counts.begin(), counts.begin() + length, std::int64_t{0});
}

Counts even_shares(std::int64_t rows, int ranks) {
  Counts shares(ranks, rows / ranks);
  std::fill_n(shares.begin(), rows % ranks, rows / ranks + 1);
  return shares;
}

std::optional<Tensor> tensor_of(const std::optional<Buffer>& buffer) {
  if (!buffer) return std::nullopt;
  return buffer->tensor();
}

/// Takes the result in a way that depends on `stream`, and compares all of it.
void expect_rows(Future<Rows> future, const std::optional<Buffer>& output, Stream stream,
                 const Shape& shape, const Counts& splits, const Expected& expected) {
  if (output) stream = output->stream();
  const Rows rows = stream == place::stream(1) ? future.get() : future.get(stream);
  EXPECT_EQ(rows.tensor.shape(), shape);
  EXPECT_EQ(rows.splits, splits);
  EXPECT_VALUES(read_values(rows.tensor, stream), expected);
  if (!output) return;
  EXPECT_EQ(rows.tensor.data(), output->tensor().data());
  EXPECT_FALSE(rows.storage);
  EXPECT_VALUES(output->values(), expected);
}

TEST_P(Collectives, AllgatherPutsUnevenRowsInRankOrder) {
  for (const DataType type : all_types()) {
    for (const bool is_even : {false, true}) {
      SCOPED_TRACE(to_string(type) + (is_even ? ", even" : ", uneven"));
      const Shape row = random_row_shape();
      Counts rows(size, below(4));
      Values all;
      Values mine;
      for (int other = 0; other < size; ++other) {
        if (!is_even) rows[other] = below(4) * below(4);
        const Values part = random_values(random, rows[other] * element_count(row), type);
        all.insert(all.end(), part.begin(), part.end());
        if (other == rank) mine = part;
      }
      const Shape shape = with_rows(sum_of_first(rows, size), row);
      const Buffer input = buffer_of(mine, type, with_rows(rows[rank], row));
      std::optional<Buffer> output;
      if (own_random() % 2 == 0) output = blank(type, shape);
      expect_rows(context.allgather_async(input.tensor(), "rows", tensor_of(output)), output,
                  any_stream(), shape, rows, all);
    }
  }
}

TEST_P(Collectives, ReduceScatterGivesEachRankItsShareOfASerialComputation) {
  for (const DataType type : all_types()) {
    for (const Reduction reduction : reductions_of(type)) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(reduction));
      const Shape row = random_row_shape();
      const std::int64_t rows = below(2) == 0 ? size * below(3) : below(3 * size);
      const std::vector<Values> parts = values_of_each_rank(rows * element_count(row), type);
      const std::vector<double> weights = random_weights();
      ReduceOptions how = random_options(type, reduction);
      if (reduction == Reduction::weighted_average) how.weight = weights[rank];

      const Counts shares = even_shares(rows, size);
      const Shape shape = with_rows(shares[rank], row);
      const Buffer input = buffer_of(parts[rank], type, with_rows(rows, row));
      std::optional<Buffer> output;
      if (own_random() % 2 == 0) output = blank(type, shape);
      const std::size_t first = sum_of_first(shares, rank) * element_count(row);
      Future<Rows> future =
          context.reduce_scatter_async(input.tensor(), how, "", tensor_of(output));
      future.wait(input.stream());
      expect_rows(std::move(future), output, any_stream(), shape, shares,
                  reduce_serially(parts, type, how, weights).slice(first, element_count(shape)));
      EXPECT_VALUES(input.values(), parts[rank]);
    }
  }
}

TEST_P(Collectives, AlltoallDeliversEachRanksSplits) {
  for (const DataType type : all_types()) {
    for (const bool is_even : {false, true}) {
      SCOPED_TRACE(to_string(type) + (is_even ? ", even" : ", uneven"));
      const Shape row = random_row_shape();
      const std::int64_t even_rows = below(3);
      Counts sent_rows;
      Counts received_rows;
      Values sent;
      Values received;
      for (int from = 0; from < size; ++from) {
        for (int to = 0; to < size; ++to) {
          const std::int64_t rows = is_even ? even_rows : below(4);
          const Values part = random_values(random, rows * element_count(row), type);
          if (from == rank) sent_rows.push_back(rows);
          if (from == rank) sent.insert(sent.end(), part.begin(), part.end());
          if (to == rank) received_rows.push_back(rows);
          if (to == rank) received.insert(received.end(), part.begin(), part.end());
        }
      }
      const Shape shape = with_rows(sum_of_first(received_rows, size), row);
      const Buffer input = buffer_of(sent, type, with_rows(sum_of_first(sent_rows, size), row));
      std::optional<Buffer> output;
      if (own_random() % 2 == 0) output = blank(type, shape);
      expect_rows(context.alltoall_async(input.tensor(), is_even ? Counts{} : sent_rows, "rows",
                                         tensor_of(output)),
                  output, any_stream(), shape, received_rows, received);
    }
  }
}

TEST_P(Collectives, AnOutputMayOverlapTheInput) {
  constexpr std::int64_t share = 5;
  const DataType type = DataType::int32;
  const auto part_of = [&](const Buffer& whole, std::int64_t first) {
    const Tensor part(static_cast<std::int32_t*>(whole.tensor().data()) + first, {share});
    return place::memory() == Memory::device ? part.on_device(whole.stream()) : part;
  };
  // At the rank's own rows, which is what NCCL calls in place, and then somewhere else.
  for (const std::int64_t first : {rank * share, size > 1 ? std::int64_t{2} : 0}) {
    const std::vector<Values> parts = values_of_each_rank(size * share, type);
    const Buffer reduced = buffer_of(parts[rank], type);
    const Rows mine =
        context.reduce_scatter(reduced.tensor(), Reduction::max, "", part_of(reduced, first));
    const Expected maxima = reduce_serially(parts, type, Reduction::max);
    EXPECT_VALUES(read_values(mine.tensor, any_stream()), maxima.slice(rank * share, share));
    context.allgather(mine.tensor, "", reduced.tensor());
    EXPECT_VALUES(reduced.values(), maxima);

    const Buffer swapped = buffer_of(parts[rank], type);
    context.alltoall(swapped.tensor(), {}, "", swapped.tensor());
    Values expected;
    for (const Values& part : parts) {
      expected.insert(expected.end(), &part[rank * share], &part[rank * share] + share);
    }
    EXPECT_VALUES(swapped.values(), expected);
  }
}

TEST_P(Collectives, SparseRowsEqualTheDenseResult) {
  for (const DataType type : all_types()) {
    if (type == DataType::boolean) continue;
    for (const Reduction reduction : {Reduction::sum, Reduction::average}) {
      SCOPED_TRACE(to_string(type) + ' ' + to_string(reduction));
      const Shape row = random_row_shape();
      const std::size_t width = element_count(row);
      const std::int64_t rank_with_none = below(size + 1);
      std::map<std::int64_t, std::vector<Values>> terms_of_row;
      Counts my_indices;
      Values my_values;
      for (int other = 0; other < size; ++other) {
        for (std::int64_t left = other == rank_with_none ? 0 : below(6); left > 0; --left) {
          const std::int64_t index = below(7) * 1'000'000'007;
          const Values values = random_values(random, width, type);
          terms_of_row[index].push_back(values);
          if (other == rank) my_indices.push_back(index);
          if (other == rank) my_values.insert(my_values.end(), values.begin(), values.end());
        }
      }
      const Buffer input = buffer_of(my_values, type, with_rows(std::ssize(my_indices), row));
      Stream stream = any_stream();
      const SparseRows result =
          below(2) == 0
              ? context.allreduce_sparse(my_indices, input.tensor(), reduction)
              : context.allreduce_sparse_async(my_indices, input.tensor(), reduction).get(stream);
      ASSERT_EQ(result.values.tensor.shape(), with_rows(std::ssize(terms_of_row), row));
      ASSERT_EQ(result.indices.size(), terms_of_row.size());
      const Expected actual = read_values(result.values.tensor, stream);
      std::size_t position = 0;
      for (const auto& [index, terms] : terms_of_row) {
        EXPECT_EQ(result.indices[position], index);
        EXPECT_VALUES(actual.slice(position++ * width, width).values,
                      reduce_serially(terms, type, reduction, {}, size));
      }
    }
  }
}

/// `count` 32-bit integers: first, first + step, and so on.
std::string ramp(std::int64_t count, std::int64_t first, std::int64_t step) {
  std::string bytes(count * sizeof(std::int32_t), '\0');
  char* next = bytes.data();
  for (std::int64_t index = 0; index < count; ++index, next += sizeof(std::int32_t)) {
    const auto value = static_cast<std::int32_t>(first + index * step);
    std::memcpy(next, &value, sizeof value);
  }
  return bytes;
}

TEST_P(Collectives, TensorsOfManyChunksArriveWhole) {
  const auto buffer = [&](std::int64_t count, std::int64_t first) {
    return Buffer(ramp(count, first, 1), DataType::int32, {count}, any_stream());
  };
  const std::int64_t sum_of_ranks = size * (size - 1) / 2;
  for (const std::int64_t count : {1023, 4097, 65536, 200'003, 1'700'001}) {
    const Buffer summed = buffer(count, rank);
    context.allreduce(summed.tensor(), Reduction::sum);
    ASSERT_TRUE(summed.bytes() == ramp(count, sum_of_ranks, size)) << count;
  }
  constexpr std::int64_t count = 1'100'001;
  const Buffer packed = buffer(count / 4, 2 * rank);
  const Buffer beside = buffer(3, 2 * rank);
  context.allreduce_group({beside.tensor(), packed.tensor()}, Reduction::average);
  ASSERT_TRUE(packed.bytes() == ramp(count / 4, size - 1, 1));
  ASSERT_TRUE(beside.bytes() == ramp(3, size - 1, 1));

  const Buffer sent = buffer(count, rank);
  context.broadcast(sent.tensor(), size - 1);
  ASSERT_TRUE(sent.bytes() == ramp(count, size - 1, 1));

  const Counts shares = even_shares(count, size);
  const std::int64_t first = sum_of_first(shares, rank);
  const Rows mine = context.reduce_scatter(buffer(count, 2 * rank).tensor(), Reduction::average);
  ASSERT_TRUE(read_bytes(mine.tensor, any_stream()) == ramp(shares[rank], first + size - 1, 1));
  const Rows all = context.allgather(mine.tensor);
  ASSERT_TRUE(read_bytes(all.tensor, any_stream()) == ramp(count, size - 1, 1));

  const Rows swapped = context.alltoall(buffer(count, rank).tensor(), shares);
  std::string expected;
  for (int other = 0; other < size; ++other) expected += ramp(shares[rank], first + other, 1);
  ASSERT_TRUE(read_bytes(swapped.tensor, any_stream()) == expected);
}

}  // namespace
}  // namespace roundel::testing
