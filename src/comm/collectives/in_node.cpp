#include "comm/collectives/in_node.hpp"

#include <array>

namespace roundel {
namespace {

/// While a rank would read less than this, a second barrier costs more than sharing the sums saves.
constexpr std::size_t small_reading = std::size_t{32} << 10;

/// The parts of a chunk that other ranks reduce.
std::array<Range, 2> around(Range chunk, Range mine) {
  return {Range{chunk.begin, mine.begin}, Range{mine.end, chunk.end}};
}

}  // namespace

// Each rank sums its share straight out of all ranks' buckets and writes the result back to all of
// them. The round that launched the bucket showed every copy to be ready, and the barrier at the
// end shows every share to be written.
void InNodeAllreduce::in_place(const SharedMemory& buckets, Range bucket, const ReduceRule& rule,
                               Scales scales) {
  const std::size_t count = find_my_share(buckets, bucket, rule);
  reduce_scaled(rule, count, places_, scales, places_, Form::element);
  ranks_.barrier();
}

void InNodeAllreduce::scatter_in_place(const SharedMemory& buckets, Range bucket,
                                       const ReduceRule& rule, Scales scales) {
  const std::size_t count = find_my_share(buckets, bucket, rule);
  reduce_scaled(rule, count, places_, scales, {&places_[ranks_.rank()], 1}, Form::element);
  ranks_.barrier();
}

std::size_t InNodeAllreduce::find_my_share(const SharedMemory& buckets, Range bucket,
                                           const ReduceRule& rule) {
  const Range mine = share(bucket, ranks_.size(), ranks_.rank());
  for (int rank = 0; rank < ranks_.size(); ++rank) places_[rank] = buckets.part(rank) + mine.begin;
  return mine.size() / size_of(rule.type);
}

void InNodeAllreduce::staged(const Segments& tensors, const ReduceRule& rule) {
  if (tensors.all().size() * ranks_.size() <= small_reading) {
    all_reduce_everything(tensors, rule);
  } else {
    pipeline(tensors, rule);
  }
}

// Every rank publishes its input and computes the whole result for itself: one barrier.
void InNodeAllreduce::all_reduce_everything(const Segments& tensors, const ReduceRule& rule) {
  const Staging staging = ranks_.next_staging();
  tensors.pack(tensors.all(), staging.of(ranks_.rank()));
  ranks_.barrier();
  tensors.for_each(tensors.all(), [&](std::byte* data, Range part) {
    for (int rank = 0; rank < ranks_.size(); ++rank) places_[rank] = staging.of(rank) + part.begin;
    places_[ranks_.rank()] = data;
    reduce(rule, part.size() / size_of(rule.type), places_, Form::element, {&data, 1},
           Form::element);
  });
}

// The caller's memory is private, so it passes through staging in chunks that stay in cache. A
// chunk takes three stages: publish the shares that others reduce; reduce one's own share, leaving
// the result where the inputs were; collect the others' results. Three chunks are in flight at
// once, one at each stage, so a chunk costs one barrier.
void InNodeAllreduce::pipeline(const Segments& tensors, const ReduceRule& rule) {
  const int me = ranks_.rank();
  const std::size_t step = ranks_.staging_bytes();
  const std::size_t chunks = divide_up(tensors.all().size(), step);
  std::array<Staging, 3> in_flight;
  for (std::size_t turn = 0; turn < chunks + 2; ++turn) {
    if (turn > 0) ranks_.barrier();
    if (turn >= 2) {
      const Range chunk = piece(tensors.all(), step, turn - 2);
      for (const Range part : around(chunk, share(chunk, ranks_.size(), me))) {
        tensors.unpack(in_flight[(turn - 2) % 3].of(me) + (part.begin - chunk.begin), part);
      }
    }
    if (turn >= 1 && turn <= chunks) {
      reduce_my_share(tensors, piece(tensors.all(), step, turn - 1), in_flight[(turn - 1) % 3],
                      rule);
    }
    if (turn < chunks) {
      const Range chunk = piece(tensors.all(), step, turn);
      const Staging staging = in_flight[turn % 3] = ranks_.next_staging();
      for (const Range part : around(chunk, share(chunk, ranks_.size(), me))) {
        tensors.pack(part, staging.of(me) + (part.begin - chunk.begin));
      }
    }
  }
}

void InNodeAllreduce::reduce_my_share(const Segments& tensors, Range chunk, Staging staging,
                                      const ReduceRule& rule) {
  tensors.for_each(share(chunk, ranks_.size(), ranks_.rank()), [&](std::byte* data, Range part) {
    for (int rank = 0; rank < ranks_.size(); ++rank) {
      places_[rank] = staging.of(rank) + (part.begin - chunk.begin);
    }
    places_[ranks_.rank()] = data;
    reduce(rule, part.size() / size_of(rule.type), places_, Form::element, places_, Form::element);
  });
}

}  // namespace roundel
