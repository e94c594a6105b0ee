// Each kernel's index is a place in its output, so neighbouring threads write neighbouring
// addresses and no two write the same.
#include "kernel_parts.cuh"
#include "nn/maths/elements.hpp"

namespace roundel::nn::gpu {
namespace {

template <class Element>
struct ImportSample {
  const std::byte* data;
  SampleType type;
  Normalization normalization;
  Images raw;
  Images kept;
  Element* output;

  ROUNDEL_HOST_DEVICE float value_at(const Place& place) const {
    const std::size_t from = std::size_t{place.sample} * raw.channels * raw.height * raw.width +
                             raw.planar_index_of(place);
    if (type == SampleType::float32) return reinterpret_cast<const float*>(data)[from];
    const auto pixel = static_cast<std::uint8_t>(data[from]);
    return type == SampleType::photo
               ? photo_value(pixel, static_cast<int>(place.channel), normalization)
               : pixel_value(pixel);
  }

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    output[index] = static_cast<Element>(value_at(kept.place_of(index)));
  }
};

template <class From, class To>
struct Transpose {
  Index rows, columns, from_stride, to_stride;
  const From* input;
  To* output;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const Index row = static_cast<Index>(index) % to_stride;
    const Index line = static_cast<Index>(index) / to_stride;
    const Index from = (line / columns * rows + row) * from_stride + line % columns;
    output[index] = static_cast<To>(row < rows ? static_cast<float>(input[from]) : 0.0F);
  }
};

template <class From, class To>
void run_transpose(cudaStream_t stream, const Transposition& shape, const void* input,
                   void* output) {
  const auto narrow = [](std::size_t size) { return static_cast<Index>(size); };
  run(stream, "the transpose kernel", shape.matrices * shape.matrix.columns * shape.to_stride,
      Transpose<From, To>{narrow(shape.matrix.rows), narrow(shape.matrix.columns),
                          narrow(shape.from_stride), narrow(shape.to_stride),
                          static_cast<const From*>(input), static_cast<To*>(output)});
}

template <class Pack>
struct FromFloats {
  const float* input;
  void* output;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    Pack::store(output, index, Pack::part_of(input, index));
  }
};

template <class Pack>
struct ToFloats {
  const void* input;
  float* output;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    Pack::set_part(output, index, Pack::load(input, index));
  }
};

/// Each thread writes four columns.
struct PadRows {
  Index columns;
  Index quads;
  const std::uint16_t* input;
  std::uint64_t* output;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const std::uint16_t* row = input + static_cast<Index>(index) / quads * columns;
    const Index first = static_cast<Index>(index) % quads * 4;
    std::uint64_t quad = 0;
    for (Index lane = 0; lane < 4; ++lane) {
      if (first + lane < columns) quad |= std::uint64_t{row[first + lane]} << (16 * lane);
    }
    output[index] = quad;
  }
};

template <class Unit>
struct CopyColumns {
  static constexpr std::int64_t unit = sizeof(Unit);

  static bool fits(const ColumnCopyOf<std::byte>& copy) {
    const auto addresses =
        reinterpret_cast<std::intptr_t>(copy.from) | reinterpret_cast<std::intptr_t>(copy.to);
    return (addresses | copy.columns | copy.from_stride | copy.to_stride) % unit == 0;
  }
  void run_on(cudaStream_t stream) const {
    run(stream, "the join kernel", copy.rows * copy.columns / unit, *this);
  }

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const auto columns = static_cast<Index>(copy.columns / unit);
    const Index row = static_cast<Index>(index) / columns;
    const Index column = static_cast<Index>(index) % columns;
    reinterpret_cast<Unit*>(copy.to + row * copy.to_stride)[column] =
        reinterpret_cast<const Unit*>(copy.from + row * copy.from_stride)[column];
  }

  ColumnCopyOf<std::byte> copy;
};

/// Returns whether the transpose leaves every value in its place, as it does for 1x1 filters.
bool moves_nothing(const Transposition& shape) {
  return (shape.matrix.rows == 1 || shape.matrix.columns == 1) &&
         shape.to_stride == shape.matrix.rows && shape.from_stride == shape.matrix.columns;
}

}  // namespace

void import_samples(Queue queue, const RawSamples& raw, const SampleShape& kept, void* output) {
  with_element(queue.type, [&](auto element) {
    using Element = decltype(element);
    run(queue.stream, "the input kernel", raw.samples * kept.count(),
        ImportSample<Element>{raw.data.address(), raw.type, raw.normalization, Images(raw.shape),
                              Images(kept), static_cast<Element*>(output)});
  });
}

void transpose(Queue queue, const Transposition& shape, const void* input, void* output) {
  with_element(queue.type, [&](auto element) {
    run_transpose<decltype(element), decltype(element)>(queue.stream, shape, input, output);
  });
}

void transpose_from_floats(Queue queue, const Transposition& shape, const float* input,
                           void* output) {
  if (moves_nothing(shape)) {
    return from_floats(queue, shape.matrices * shape.matrix.count(), input, output);
  }
  with_element(queue.type, [&](auto element) {
    run_transpose<float, decltype(element)>(queue.stream, shape, input, output);
  });
}

void transpose_to_floats(Queue queue, const Transposition& shape, const void* input,
                         float* output) {
  if (moves_nothing(shape)) {
    return to_floats(queue, shape.matrices * shape.matrix.count(), input, output);
  }
  with_element(queue.type, [&](auto element) {
    run_transpose<decltype(element), float>(queue.stream, shape, input, output);
  });
}

void from_floats(Queue queue, std::size_t count, const float* input, void* output) {
  with_packs(queue.type, count, [&](auto pack) {
    run(queue.stream, "the cast kernel", count / pack.width,
        FromFloats<decltype(pack)>{input, output});
  });
}

void to_floats(Queue queue, std::size_t count, const void* input, float* output) {
  // A gradient may start anywhere in its bucket.
  const bool aligned = reinterpret_cast<std::uintptr_t>(output) % 16 == 0;
  with_packs(queue.type, aligned ? count : 1, [&](auto pack) {
    run(queue.stream, "the cast kernel", count / pack.width,
        ToFloats<decltype(pack)>{input, output});
  });
}

void pad_rows(cudaStream_t stream, MatrixShape matrix, std::size_t columns, const void* input,
              void* output) {
  run(stream, "the padding kernel", matrix.rows * columns / 4,
      PadRows{static_cast<Index>(matrix.columns), static_cast<Index>(columns / 4),
              static_cast<const std::uint16_t*>(input), static_cast<std::uint64_t*>(output)});
}

void copy_columns(cudaStream_t stream, const ColumnCopyOf<std::byte>& copy) {
  if (CopyColumns<uint4>::fits(copy)) return CopyColumns<uint4>{copy}.run_on(stream);
  CopyColumns<std::uint16_t>{copy}.run_on(stream);
}

}  // namespace roundel::nn::gpu
