#include "comm/conformance.hpp"

#include <cstdlib>
#include <optional>
#include <thread>

namespace roundel::testing {
namespace {

constexpr char guard_byte = 0x5a;

/// Seventeen elements, so that nothing may count on more alignment than one element's.
std::size_t guard_length(DataType type) { return 17 * size_of(type); }

std::uint64_t seed() {
  const char* text = std::getenv("ROUNDEL_TEST_SEED");
  return text != nullptr ? std::stoull(text) : 0;
}

std::optional<Context> variants_context;

Context& context_for(const Variant& variant) {
  if (!variants_context) variants_context.emplace(MPI_COMM_WORLD, place::options_for(variant));
  return *variants_context;
}

std::vector<Variant> variant_at(std::size_t index) {
  const std::vector<Variant> all = place::variants();
  if (all.size() > 15) throw std::logic_error("some variants have no suite");
  return index < all.size() ? std::vector{all[index]} : std::vector<Variant>{};
}

}  // namespace

std::string read_bytes(const ConstTensor& tensor, Stream stream) {
  EXPECT_EQ(tensor.memory(), place::memory());
  std::string bytes(tensor.bytes(), '\0');
  place::read(bytes.data(), tensor.data(), bytes.size(), stream);
  return bytes;
}

Values read_values(const ConstTensor& tensor, Stream stream) {
  return from_bytes(read_bytes(tensor, stream), tensor.type());
}

void write_values(const Tensor& tensor, const Values& values, Stream stream) {
  ASSERT_EQ(values.size(), tensor.count());
  place::write(tensor.data(), to_bytes(values, tensor.type()).data(), tensor.bytes(), stream);
}

Buffer::Buffer(const std::string& bytes, DataType type, Shape shape, Stream stream) {
  const std::string guard(guard_length(type), guard_byte);
  const std::string all = guard + bytes + guard;
  block_.reset(static_cast<char*>(place::allocate(all.size())),
               [length = all.size(), stream](char* block) {
                 char first = 0;
                 place::read(&first, block, 1, stream);  // The next owner may use another stream.
                 place::release(block, length);
               });
  place::write(block_.get(), all.data(), all.size(), stream);
  tensor_ = Tensor(block_.get() + guard.size(), type, std::move(shape));
  if (place::memory() == Memory::device) tensor_ = tensor_.on_device(stream);
  EXPECT_EQ(tensor_.bytes(), bytes.size());
}

std::string Buffer::bytes() const {
  const std::string guard(guard_length(tensor_.type()), guard_byte);
  std::string all(tensor_.bytes() + 2 * guard.size(), '\0');
  place::read(all.data(), block_.get(), all.size(), stream());
  EXPECT_TRUE(all.starts_with(guard) && all.ends_with(guard)) << "bytes beside a tensor changed";
  return all.substr(guard.size(), tensor_.bytes());
}

Collectives::Collectives()
    : context(context_for(GetParam())),
      random(seed() + std::hash<std::string>{}(GetParam().name) + size),
      own_random(random() + rank) {
  if (GetParam().path != GpuPath::automatic) {
    EXPECT_EQ(context.gpu_path(), GetParam().path);
  }
}

Collectives::~Collectives() {
  try {
    if (place::memory() == Memory::host) {
      variants_context.reset();
    } else {
      context.barrier();
    }
  } catch (const UsageError&) {
    variants_context.reset();  // The test has closed it.
  }
}

void Collectives::TearDownTestSuite() { variants_context.reset(); }

std::int64_t Collectives::below(std::int64_t limit) {
  return static_cast<std::int64_t>(random() % limit);
}

std::int64_t Collectives::random_count() {
  const std::int64_t kind = below(8);
  if (kind == 0) return 0;
  return kind < 4 ? 1 + below(2 * size) : 1 + 2 * below(150);
}

Shape Collectives::random_row_shape() {
  return std::vector<Shape>{{}, {}, {}, {1}, {3}, {7}, {2, 5}, {33}, {0}}[below(9)];
}

ReduceOptions Collectives::random_options(DataType type, Reduction reduction) {
  ReduceOptions how(reduction);
  if (is_floating(type) && below(3) == 0) how.prescale = below(2) == 0 ? 0.3 : -1.25;
  if (is_floating(type) && below(3) == 0) how.postscale = below(2) == 0 ? 1.7 : -0.5;
  return how;
}

std::vector<double> Collectives::random_weights() {
  std::vector<double> weights(size);
  for (double& weight : weights) weight = 1.5 * static_cast<double>(below(5));
  return weights;
}

std::vector<Values> Collectives::values_of_each_rank(std::size_t count, DataType type) {
  std::vector<Values> all(size);
  for (Values& values : all) values = random_values(random, count, type);
  return all;
}

Stream Collectives::any_stream() {
  return place::stream(static_cast<int>(own_random() % place::stream_count));
}

Buffer Collectives::buffer_of(const Values& values, DataType type, const Shape& shape) {
  return {to_bytes(values, type), type, shape, any_stream()};
}

Buffer Collectives::buffer_of(const Values& values, DataType type) {
  return buffer_of(values, type, {static_cast<std::int64_t>(values.size())});
}

Buffer Collectives::blank(DataType type, const Shape& shape) {
  return {std::string(element_count(shape) * size_of(type), '\x77'), type, shape, any_stream()};
}

void Collectives::finish(Work& work, const std::vector<Stream>& streams) {
  const std::uint64_t way = own_random() % 5;
  if (way == 0) {
    work.wait();
  } else if (way == 4) {
    while (!work.wait_for(std::chrono::milliseconds(1))) continue;
  } else if (way == 1) {
    while (!work.done()) std::this_thread::sleep_for(std::chrono::microseconds(50));
  } else {
    for (Stream stream : streams) work.wait(stream);
  }
}

void Collectives::on_first_ranks(int ranks, const std::function<void(Context&)>& body) {
  if (size < ranks) GTEST_SKIP() << "needs " << ranks << " ranks";
  if (size == ranks) return body(context);
  MPI_Comm first = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank < ranks ? 0 : MPI_UNDEFINED, rank, &first);
  if (first != MPI_COMM_NULL) {
    Options options = place::options_for(GetParam());
    options.gpu_path = GpuPath::mpi;
    Context part(first, options);
    body(part);
    part.close();
    MPI_Comm_free(&first);
  }
}

GradientOptions in_the_place(Reduction reduction) {
  GradientOptions options(reduction);
  options.memory = place::memory();
  return options;
}

Stream Collectives::exchange(Gradients& gradients, const std::vector<std::vector<Values>>& parts) {
  for (std::size_t index = parts.size(); index-- > 0;) {
    Stream producer = any_stream();
    write_values(gradients.tensor(index), parts[index][rank], producer);
    gradients.ready(index, producer);
  }
  Stream consumer = any_stream();
  gradients.wait(consumer);
  return consumer;
}

std::vector<std::vector<Values>> Collectives::values_for(const Gradients& gradients) {
  std::vector<std::vector<Values>> parts;
  for (const GradientSpec& spec : gradients.specs()) {
    parts.push_back(values_of_each_rank(element_count(spec.shape), spec.type));
  }
  return parts;
}

Shape with_rows(std::int64_t rows, Shape row_shape) {
  row_shape.insert(row_shape.begin(), rows);
  return row_shape;
}

// Each variant is a suite of its own, so that its tests run one after the other.
#define INSTANTIATE_VARIANT(index)                                                              \
  INSTANTIATE_TEST_SUITE_P(Variant##index, Collectives, ::testing::ValuesIn(variant_at(index)), \
                           [](const auto& variant) { return variant.param.name; })
INSTANTIATE_VARIANT(0);
INSTANTIATE_VARIANT(1);
INSTANTIATE_VARIANT(2);
INSTANTIATE_VARIANT(3);
INSTANTIATE_VARIANT(4);
INSTANTIATE_VARIANT(5);
INSTANTIATE_VARIANT(6);
INSTANTIATE_VARIANT(7);
INSTANTIATE_VARIANT(8);
INSTANTIATE_VARIANT(9);
INSTANTIATE_VARIANT(10);
INSTANTIATE_VARIANT(11);
INSTANTIATE_VARIANT(12);
INSTANTIATE_VARIANT(13);
INSTANTIATE_VARIANT(14);

}  // namespace roundel::testing
