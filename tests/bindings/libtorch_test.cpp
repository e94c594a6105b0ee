// The libtorch adapter, on 3 ranks. Each rank also trains a plain copy on all ranks' data.
#include "roundel/libtorch.hpp"

#include <torch/nn/modules/batchnorm.h>
#include <torch/nn/modules/conv.h>
#include <torch/nn/modules/linear.h>
#include <torch/nn/utils/clip_grad.h>
#include <torch/optim/adam.h>
#include <torch/optim/sgd.h>
#include <torch/serialize.h>

#include <chrono>
#include <functional>
#include <optional>
#include <sstream>
#include <thread>

#include "support/mpi_world.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

using libtorch::DistributedOptimizer;

struct Network : torch::nn::Module {
  explicit Network(int seed) {
    at::manual_seed(seed);
    first = register_parameter("first", torch::randn({4, 4}).t());  // Not contiguous.
    branch = register_parameter("branch", torch::randn({4}));
    never = register_parameter("never", torch::randn({2}));
    last = register_parameter("last", torch::randn({4}, torch::kFloat64));
    register_parameter("tied", last);
    frozen = register_parameter("frozen", torch::randn({4}), false);
    count = register_buffer("count", torch::randint(1000000, {1}, torch::kInt64));
  }

  std::vector<at::Tensor> trained() const { return {first, branch, never, last}; }

  /// The mean over `rank` samples. Only rank 2 takes the branch, and only in odd steps.
  at::Tensor loss(int rank, int step) const {
    at::manual_seed(100 * step + rank);
    at::Tensor hidden = torch::randn({rank, 4}).mm(first).tanh() + frozen;
    if (rank == 2 && step % 2 == 1) hidden = hidden * branch;
    return (hidden * last).sum(1).square().mean();
  }

  at::Tensor global_loss(int step) const { return (loss(1, step) + 2 * loss(2, step)) / 3; }

  void clear() const {
    for (at::Tensor& parameter : trained()) parameter.mutable_grad() = at::Tensor();
  }

  at::Tensor first, branch, never, last, frozen, count;
};

torch::optim::SGD sgd_for(const Network& network) {
  return torch::optim::SGD(network.trained(),
                           torch::optim::SGDOptions(0.02).momentum(0.9).weight_decay(0.1));
}

void expect_close(const torch::nn::Module& actual, const torch::nn::Module& expected) {
  for (const auto& item : expected.named_parameters()) {
    EXPECT_TRUE(at::allclose(actual.named_parameters()[item.key()], item.value(), 1e-4, 1e-5))
        << item.key();
  }
}

class Libtorch : public ::testing::Test {
 protected:
  void expect_same_as_plain() {
    expect_close(model, plain);
    libtorch::check_replicas(context, model);
  }

  Context context{MPI_COMM_WORLD, options_for(Layout::pairs)};
  const int rank = context.rank();
  Network model{rank};
  Network plain{0};
  torch::optim::SGD sgd = sgd_for(model);
  torch::optim::SGD plain_sgd = sgd_for(plain);
};

TEST_F(Libtorch, UnevenBatchesAndDifferentGraphsTrainAsOneRankDoes) {
  EXPECT_THROW(libtorch::check_replicas(context, model), MismatchError);
  DistributedOptimizer optimizer(context, model, sgd);
  EXPECT_TRUE(model.count.equal(plain.count));
  optimizer.set_weight(rank);
  for (int step = 0; step < 5; ++step) {
    if (step == 3) sgd.zero_grad();
    if (rank > 0) model.loss(rank, step).backward();
    EXPECT_TRUE(optimizer.step());
    plain.clear();
    plain.global_loss(step).backward();
    plain_sgd.step();
  }
  expect_same_as_plain();
  EXPECT_TRUE(model.never.equal(Network(0).never));
}

TEST_F(Libtorch, AccumulatesAndShowsTheReducedGradients) {
  DistributedOptimizer optimizer(context, model, sgd, {Reduction::weighted_average, 2});
  optimizer.set_weight(rank);
  for (int pass = 1; pass <= 4; ++pass) {
    if (rank > 0) model.loss(rank, pass).backward();
    plain.global_loss(pass).backward();
    ASSERT_EQ(optimizer.synchronize(), pass % 2 == 0);
    if (pass % 2 == 1) continue;
    EXPECT_TRUE(at::allclose(model.branch.grad(), plain.branch.grad(), 1e-4, 1e-5));
    EXPECT_FALSE(model.never.grad().defined());
    model.first.grad().mul_(0.5);
    plain.first.grad().mul_(0.5);
    EXPECT_TRUE(optimizer.step());
    plain_sgd.step();
    plain.clear();
  }
  expect_same_as_plain();
}

TEST_F(Libtorch, ExchangesBeforeBackwardReturns) {
  Options options = options_for(Layout::pairs);
  options.fusion_threshold = 0;
  Context unfused(MPI_COMM_WORLD, options);
  DistributedOptimizer optimizer(unfused, model, sgd);
  const std::uint64_t before = unfused.statistics().bytes;
  // The first layer's gradient comes last. Only the test's timeout ends a wait that is in vain.
  model.first.register_hook([&](const at::Tensor&) {
    while (unfused.statistics().bytes == before) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  model.loss(1, 0).backward();
  optimizer.step();
  plain.loss(1, 0).backward();
  plain_sgd.step();
  expect_same_as_plain();
}

TEST_F(Libtorch, StartsFromTheRootsOptimizerStateAndJoins) {
  torch::optim::Adam adam(model.trained());
  torch::optim::Adam plain_adam(plain.trained());
  const auto train_alone = [](const Network& network, torch::optim::Adam& optimizer, int step) {
    network.loss(2, step).backward();
    optimizer.step();
    network.clear();
  };
  if (rank != 1) train_alone(model, adam, rank / 2);  // Rank 2 gets state that the root lacks.
  train_alone(plain, plain_adam, 0);

  DistributedOptimizer optimizer(context, model, adam);
  EXPECT_EQ(adam.state().size(), plain_adam.state().size());
  for (int step = 1; step <= (rank == 1 ? 3 : 1); ++step) {
    model.loss(2, step).backward();
    optimizer.step();
  }
  EXPECT_EQ(optimizer.join(), 1);
  model.loss(2, 4).backward();
  optimizer.step();
  for (int step = 1; step <= 4; ++step) train_alone(plain, plain_adam, step);
  expect_same_as_plain();
}

TEST_F(Libtorch, SkipsAStepAndLeavesNoHooksBehind) {
  at::Tensor kept;
  {
    DistributedOptimizer optimizer(context, model, sgd);
    EXPECT_THROW(optimizer.skip_step(), UsageError);
    model.loss(1, 0).backward();
    optimizer.synchronize();
    kept = model.last.grad();
    optimizer.skip_step();
    expect_same_as_plain();
  }
  model.loss(1, 0).backward();
  EXPECT_TRUE(at::allclose(kept, model.last.grad()));
}

TEST_F(Libtorch, NamesTheCauseOfMisuse) {
  EXPECT_TRUE(mentions(error_from<UsageError>(
                           [&] { const DistributedOptimizer stranger(context, model, plain_sgd); }),
                       {"4 of the optimizer's parameters are not in the module"}));
  EXPECT_TRUE(mentions(error_from<UsageError>([&] { libtorch::view(context, model.first); }),
                       {"contiguous"}));
  EXPECT_TRUE(mentions(error_from<UsageError>([&] {
                         libtorch::memory_of(context, {at::kCUDA, 0});
                       }),
                       {"cuda:0", "no GPU"}));
  EXPECT_THROW(libtorch::data_type_of(at::kComplexFloat), UsageError);

  DistributedOptimizer optimizer(context, model, sgd);
  const auto backward = [&](const at::Tensor& loss) {
    return error_from<std::exception>([&] { loss.backward(); });
  };
  const at::Tensor row = torch::zeros({1}, torch::kInt64);
  EXPECT_TRUE(mentions(backward(at::embedding(model.first, row, -1, false, true).sum()),
                       {"\"first\" is sparse"}));
  model.last.sum().backward();
  EXPECT_TRUE(mentions(backward(model.last.sum()), {"\"last\"", "twice"}));
  optimizer.synchronize();
  EXPECT_TRUE(mentions(backward(model.last.sum()), {"after synchronize()"}));
}

TEST_F(Libtorch, ViewsServeAnyCollective) {
  const at::Tensor values = torch::full({2, 3}, rank, torch::kBFloat16);
  context.allreduce(libtorch::view(context, values), Reduction::sum);
  EXPECT_TRUE(values.equal(torch::full({2, 3}, 3, torch::kBFloat16)));
}

struct TwoLayers : torch::nn::Module {
  explicit TwoLayers(int seed) {
    at::manual_seed(seed);
    body = register_module("body", torch::nn::Linear(4, 3));
    head = register_module("head", torch::nn::Linear(3, 2));
  }

  /// The mean over `rank` samples.
  at::Tensor loss(int rank, int pass) {
    at::manual_seed(100 * pass + rank);
    const at::Tensor input = torch::randn({rank, 4}).to(body->weight.dtype());
    return head(body(input).tanh()).square().mean();
  }

  void freeze_body(bool frozen) const {
    for (const at::Tensor& parameter : body->parameters()) parameter.set_requires_grad(!frozen);
  }

  void replace_head(int seed) {
    at::manual_seed(seed);
    head = replace_module("head", torch::nn::Linear(3, 5));
  }

  torch::nn::Linear body{nullptr}, head{nullptr};
};

/// A model and its optimizer.
struct Trainer {
  explicit Trainer(int seed = 0)
      : model(std::make_shared<TwoLayers>(seed)),
        sgd(model->parameters(), torch::optim::SGDOptions(0.1).momentum(0.9)) {}

  void reset() {
    model = std::make_shared<TwoLayers>(0);
    sgd.state().clear();
    sgd.param_groups().clear();
    sgd.add_param_group(model->parameters());
  }

  void optimize_only_the_head() { sgd.param_groups()[0].params() = model->head->parameters(); }

  void backward_on_all_samples(int pass) const {
    ((model->loss(1, pass) + 2 * model->loss(2, pass)) / 3).backward();
  }

  void step_alone(int pass) {
    model->zero_grad(/*set_to_none=*/true);
    backward_on_all_samples(pass);
    sgd.step();
  }

  std::shared_ptr<TwoLayers> model;
  torch::optim::SGD sgd;
};

/// Each loads what another run saved.
void load_model(Trainer& trainer) {
  std::stringstream file;
  torch::save(Trainer(7).model, file);
  torch::load(trainer.model, file);
}

void load_optimizer(Trainer& trainer) {
  Trainer other(7);
  other.step_alone(50);
  std::stringstream file;
  torch::save(other.sgd, file);
  torch::load(trainer.sgd, file);
}

void convert_to_double(Trainer& trainer) {
  trainer.model->to(torch::kFloat64);
  trainer.sgd.state().clear();  // libtorch leaves the momentum as it was.
}

void set_data(Trainer& trainer) {
  trainer.model->head->weight.set_data(trainer.model->head->weight.detach() * 2);
}

void freeze(Trainer& trainer) { trainer.model->freeze_body(true); }
void unfreeze(Trainer& trainer) { trainer.model->freeze_body(false); }
void add_body(Trainer& trainer) { trainer.sgd.add_param_group(trainer.model->body->parameters()); }

void replace_head(Trainer& trainer) {
  trainer.model->replace_head(9);
  trainer.sgd.add_param_group(trainer.model->head->parameters());
}

/// Rank r has r samples, so rank 0 never runs backward().
class ChangedModel : public ::testing::Test {
 protected:
  using Change = std::function<void(Trainer&)>;

  void on_both(const Change& change) {
    change(shared);
    change(plain);
  }

  void start(const libtorch::DistributedOptions& options = {}) {
    optimizer.emplace(context, *shared.model, shared.sgd, options);
    optimizer->set_weight(rank);
  }

  void backward() {
    ++pass;
    if (rank > 0) shared.model->loss(rank, pass).backward();
  }

  void expect_to_train_as_one_rank_does(int steps = 2) {
    for (int step = 0; step < steps; ++step) {
      backward();
      EXPECT_TRUE(optimizer->step());
      plain.step_alone(pass);
      expect_close(*shared.model, *plain.model);
    }
    libtorch::check_replicas(context, *shared.model);
  }

  std::uint64_t operations_in_a_step() {
    const std::uint64_t before = context.statistics().operations;
    backward();
    optimizer->step();
    const std::uint64_t operations = context.statistics().operations - before;
    plain.step_alone(pass);
    return operations;
  }

  /// After the change, a step is again one bucket and the flags of which gradients were used.
  void expect_to_follow(const Change& change) {
    start();
    expect_to_train_as_one_rank_does();
    on_both(change);
    expect_to_train_as_one_rank_does();
    EXPECT_EQ(operations_in_a_step(), 2);
  }

  /// Every rank gets the error, at each step, and no parameter moves.
  template <class Error>
  std::string error_of_steps() {
    const at::Tensor before = shared.model->head->bias.detach().clone();
    std::string message;
    for (int step = 0; step < 2; ++step) {
      backward();
      message = error_from<Error>([&] { optimizer->step(); });
    }
    EXPECT_TRUE(shared.model->head->bias.equal(before));
    return message;
  }

  Context context{MPI_COMM_WORLD, options_for(Layout::pairs)};
  const int rank = context.rank();
  Trainer shared, plain;
  std::optional<DistributedOptimizer> optimizer;
  int pass = 0;
};

TEST_F(ChangedModel, FollowsALoadedModel) { expect_to_follow(load_model); }
TEST_F(ChangedModel, FollowsALoadedOptimizer) { expect_to_follow(load_optimizer); }
TEST_F(ChangedModel, FollowsAnotherType) { expect_to_follow(convert_to_double); }
TEST_F(ChangedModel, FollowsSetData) { expect_to_follow(set_data); }
TEST_F(ChangedModel, FollowsFreezing) { expect_to_follow(freeze); }
TEST_F(ChangedModel, FollowsAReplacedModule) { expect_to_follow(replace_head); }

TEST_F(ChangedModel, FollowsUnfreezing) {
  on_both(freeze);
  expect_to_follow(unfreeze);
}

TEST_F(ChangedModel, FollowsANewGroupWithoutItsOldGradients) {
  on_both(&Trainer::optimize_only_the_head);
  expect_to_follow(add_body);
}

TEST_F(ChangedModel, FollowsARemovedParameter) {
  expect_to_follow(&Trainer::optimize_only_the_head);
}

TEST_F(ChangedModel, FollowsAnotherShapeAfterABroadcast) {
  expect_to_follow([&](Trainer& trainer) {
    trainer.model->head->weight.set_data(torch::ones({5, 3}));
    trainer.model->head->bias.set_data(torch::ones({5}));
    trainer.sgd.state().clear();
    if (&trainer == &shared) optimizer->broadcast(0);
  });
}

TEST_F(ChangedModel, FollowsALayerThatIsUnfrozenOnlyDuringBackward) {
  on_both(freeze);
  start();
  on_both(unfreeze);
  backward();
  freeze(shared);
  optimizer->step();
  plain.step_alone(pass);
  expect_close(*shared.model, *plain.model);
}

TEST_F(ChangedModel, FollowsChangesBetweenThePassesOfAStep) {
  start({Reduction::weighted_average, 2});
  const Change clear = [](Trainer& trainer) { trainer.model->zero_grad(/*set_to_none=*/true); };
  const Change clear_and_freeze = [&](Trainer& trainer) { clear(trainer), freeze(trainer); };
  for (const Change& change :
       {clear, clear_and_freeze, Change(unfreeze), Change(load_model), Change(convert_to_double)}) {
    clear(plain);
    backward();
    plain.backward_on_all_samples(pass);
    EXPECT_FALSE(optimizer->step());
    on_both(change);
    backward();
    plain.backward_on_all_samples(pass);
    for (const at::Tensor& parameter : plain.model->parameters()) {
      at::Tensor& gradient = parameter.mutable_grad();
      if (gradient.defined()) gradient = gradient.to(parameter.dtype());
    }
    EXPECT_TRUE(optimizer->step());
    plain.sgd.step();
    expect_close(*shared.model, *plain.model);
  }
}

TEST_F(ChangedModel, ExchangesGradientsThatTheProgramAssigns) {
  start();
  shared.model->head->bias.mutable_grad() = torch::full({2}, 3.0 * rank);
  optimizer->synchronize();
  ASSERT_TRUE(shared.model->head->bias.grad().defined());
  EXPECT_TRUE(at::allclose(shared.model->head->bias.grad(), torch::full({2}, 5.0)));
}

TEST_F(ChangedModel, FollowsWhileARankHasJoined) {
  on_both(freeze);
  start();
  if (rank > 0) {
    on_both(unfreeze);
    expect_to_train_as_one_rank_does();
  }
  optimizer->join();
  if (rank == 0) {
    on_both(unfreeze);
    while (pass < 2) plain.step_alone(++pass);
  }
  expect_to_train_as_one_rank_does();
  EXPECT_EQ(operations_in_a_step(), 2);
}

TEST_F(ChangedModel, RanksThatChangeDifferentlyAllGetAnError) {
  const std::vector<std::pair<Change, std::string>> cases{
      {load_model, "the replicas differ"},
      {load_optimizer, "momentum_buffer of"},
      {set_data, "\"head.weight\""},
      {convert_to_double, "Double"},
      {freeze, "frozen"},
      {replace_head, "[5, 3]"},
      {&Trainer::optimize_only_the_head, "not in the optimizer"}};
  for (const auto& [change, cause] : cases) {
    // Rank 0 has no samples, so nothing but the change tells it from the others.
    for (const int odd_rank : {0, 2}) {
      optimizer.reset();
      shared.reset();
      start();
      if (rank == odd_rank) change(shared);
      EXPECT_TRUE(mentions(error_of_steps<MismatchError>(), {cause}));
    }
  }
}

TEST_F(ChangedModel, ABroadcastSpreadsWhatOneRankLoaded) {
  start();
  const Change load = [](Trainer& trainer) { load_model(trainer), load_optimizer(trainer); };
  load(plain);
  if (rank == 1) load(shared);
  EXPECT_TRUE(mentions(error_of_steps<MismatchError>(), {"broadcast()"}));
  optimizer->broadcast(1);
  expect_to_train_as_one_rank_does();
}

TEST_F(ChangedModel, RefusesAReplacedModuleThatTheOptimizerLacks) {
  start();
  on_both([](Trainer& trainer) { trainer.model->replace_head(9); });
  EXPECT_TRUE(mentions(error_of_steps<UsageError>(), {"\"head.weight\"", "add_param_group()"}));
  on_both([](Trainer& trainer) { trainer.sgd.add_param_group(trainer.model->head->parameters()); });
  expect_to_train_as_one_rank_does();
}

TEST_F(ChangedModel, RefusesAGroupThatIsAddedTooLateForTheStep) {
  on_both(&Trainer::optimize_only_the_head);
  start();
  expect_to_train_as_one_rank_does();
  backward();
  add_body(shared);
  EXPECT_TRUE(mentions(error_from<UsageError>([&] { optimizer->step(); }), {"earlier steps"}));
  backward();
  optimizer->synchronize();
  replace_head(shared);
  EXPECT_TRUE(mentions(error_from<UsageError>([&] { optimizer->step(); }),
                       {"between synchronize() and step()"}));
}

TEST_F(ChangedModel, CatchesClippingAndClearingBeforeSynchronize) {
  start();
  const std::vector<at::Tensor> parameters = shared.model->parameters();
  const std::vector<std::function<void()>> mistakes{
      [&] { torch::nn::utils::clip_grad_norm_(parameters, 1000); },
      [&] { torch::nn::utils::clip_grad_value_(parameters, 1000); },
      [&] { shared.sgd.zero_grad(); }, [&] { shared.model->zero_grad(/*set_to_none=*/true); }};
  for (const auto& mistake : mistakes) {
    backward();
    if (rank > 0) mistake();
    EXPECT_TRUE(mentions(error_from<UsageError>([&] { optimizer->step(); }),
                         {"between backward() and synchronize()"}));
    expect_to_train_as_one_rank_does(1);
  }
}

TEST_F(ChangedModel, RefusesToShareAParameterWithAnotherAdapter) {
  start();
  const DistributedOptimizer second(context, *shared.model, shared.sgd);
  const at::Tensor loss = shared.model->head->bias.sum();
  EXPECT_TRUE(mentions(error_from<std::exception>([&] { loss.backward(); }),
                       {"\"head.bias\" belongs to two"}));
  optimizer->step();
}

/// A small DCGAN, in double precision, as Adam magnifies the rounding of tiny gradients.
struct Dcgan {
  struct Generator : torch::nn::Module {
    at::Tensor forward(const at::Tensor& noise) { return last(norm(first(noise)).relu()).tanh(); }

    using Options = torch::nn::ConvTranspose2dOptions;
    torch::nn::ConvTranspose2d first =
        register_module("first", torch::nn::ConvTranspose2d(Options(3, 4, 2).bias(false)));
    torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(4));
    torch::nn::ConvTranspose2d last =
        register_module("last", torch::nn::ConvTranspose2d(Options(4, 1, 4).stride(2).padding(1)));
  };

  struct Discriminator : torch::nn::Module {
    at::Tensor loss(const at::Tensor& images, bool real) {
      const at::Tensor odds = last(at::leaky_relu(norm(first(images)), 0.2)).sigmoid();
      return at::binary_cross_entropy(odds, at::full_like(odds, real ? 1 : 0));
    }

    using Options = torch::nn::Conv2dOptions;
    torch::nn::Conv2d first = register_module(
        "first", torch::nn::Conv2d(Options(1, 4, 4).stride(2).padding(1).bias(false)));
    torch::nn::BatchNorm2d norm = register_module("norm", torch::nn::BatchNorm2d(4));
    torch::nn::Conv2d last = register_module("last", torch::nn::Conv2d(Options(4, 1, 2)));
  };

  Dcgan() {
    generator.to(torch::kFloat64);
    discriminator.to(torch::kFloat64);
  }

  static at::Tensor draw(int rank, int step, at::IntArrayRef shape) {
    at::manual_seed(100 * step + rank);
    return torch::randn(shape, torch::kFloat64);
  }
  static at::Tensor real(int rank, int step) { return draw(rank, step, {4, 1, 4, 4}).tanh(); }
  at::Tensor fake(int rank, int step) { return generator.forward(draw(rank, step, {4, 3, 1, 1})); }

  void step_alone(int step, int ranks) {
    discriminator.zero_grad();
    for (int rank = 0; rank < ranks; ++rank) {
      (discriminator.loss(real(rank, step), true) / ranks).backward();
      (discriminator.loss(fake(rank, step).detach(), false) / ranks).backward();
    }
    discriminator_adam.step();
    generator.zero_grad();
    for (int rank = 0; rank < ranks; ++rank) {
      (discriminator.loss(fake(rank, step), true) / ranks).backward();
    }
    generator_adam.step();
  }

  Generator generator;
  Discriminator discriminator;
  torch::optim::Adam generator_adam{generator.parameters(), torch::optim::AdamOptions(0.01)};
  torch::optim::Adam discriminator_adam{discriminator.parameters(),
                                        torch::optim::AdamOptions(0.01)};
};

void expect_a_dcgan_to_train_as_on_one_rank(bool freezing) {
  Context context(MPI_COMM_WORLD, options_for(Layout::pairs));
  const int rank = context.rank();
  at::manual_seed(0);
  Dcgan plain;
  at::manual_seed(rank);
  Dcgan gan;
  DistributedOptimizer generator_optimizer(context, gan.generator, gan.generator_adam);
  DistributedOptimizer discriminator_optimizer(context, gan.discriminator, gan.discriminator_adam);
  discriminator_optimizer.set_passes_per_step(2);
  const std::uint64_t before = context.statistics().operations;
  constexpr int steps = 3;
  for (int step = 0; step < steps; ++step) {
    const at::Tensor fake = gan.fake(rank, step);
    gan.discriminator.zero_grad();
    gan.discriminator.loss(Dcgan::real(rank, step), true).backward();
    EXPECT_FALSE(discriminator_optimizer.step());
    gan.discriminator.loss(fake.detach(), false).backward();
    EXPECT_TRUE(discriminator_optimizer.step());

    gan.generator.zero_grad();
    for (const at::Tensor& value : gan.discriminator.parameters())
      value.set_requires_grad(!freezing);
    gan.discriminator.loss(fake, true).backward();
    for (const at::Tensor& value : gan.discriminator.parameters()) value.set_requires_grad(true);
    EXPECT_TRUE(generator_optimizer.step());
    if (!freezing) {
      discriminator_optimizer.synchronize();
      discriminator_optimizer.skip_step();
    }
    plain.step_alone(step, context.size());
  }
  // Each optimizer's step is one bucket and its flags, so neither recipe counts as a change.
  EXPECT_EQ(context.statistics().operations - before, 4 * steps);
  expect_close(gan.generator, plain.generator);
  expect_close(gan.discriminator, plain.discriminator);
}

TEST(Gan, FreezingTheDiscriminator) { expect_a_dcgan_to_train_as_on_one_rank(true); }
TEST(Gan, SkippingTheDiscriminatorsPass) { expect_a_dcgan_to_train_as_on_one_rank(false); }

}  // namespace
}  // namespace roundel::testing
