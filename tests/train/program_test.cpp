// Runs the real program on the CPU.
#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <sstream>

#include "train/program_fixture.hpp"

namespace roundel::testing {
namespace {

using Program = ProgramFixture;

// Each epoch has four batches of 11, and one of 3 that leaves some ranks and passes empty.
TEST_F(Program, AnyRankCountTrainsTheSameModel) {
  const nn::Graph cnn = graph("cnn");
  const auto largest_difference = [&](const std::string& seed) {
    const std::string flags =
        "--global-batch 11 --epochs 2 --lr 0.05 --dropout 0.3 --clip-norm 1 --seed " + seed;
    train(1, flags);
    const std::vector<double> alone = weights(cnn);
    const std::string alone_summary = summary();
    double largest = 0;
    for (const auto& [count, passes] : {std::pair{2, 3}, {3, 1}, {5, 2}, {8, 1}}) {
      train(count, flags + " --accumulate " + std::to_string(passes));
      EXPECT_EQ(number(summary(), "ranks"), count);
      largest = std::max(largest, distance(weights(cnn), alone));
      for (const char* key : {"steps", "train_loss", "val_loss", "val_accuracy", "val_samples"}) {
        largest = std::max(largest, std::abs(number(summary(), key) - number(alone_summary, key)));
      }
    }
    return largest;
  };
  // On some processor, rounding may tip a max-pool the other way. A fault would show for any seed.
  const double first = largest_difference("0");
  EXPECT_LT(first, 0.1);
  EXPECT_LT(first < 1e-6 ? first : largest_difference("1"), 1e-6);
}

TEST_F(Program, ARepeatedRunIsIdenticalAndAnotherSeedIsNot) {
  const auto model = [&](const std::string& seed) {
    train(3, "--batch-size 3 --steps 9 --optimizer adamw --dropout 0.2 --seed " + seed);
    return read_file(path("model.safetensors"));
  };
  const std::string first = model("1");
  EXPECT_TRUE(model("1") == first);
  EXPECT_FALSE(model("2") == first);
}

TEST_F(Program, AStepIsTheClippedMeanOverTheRealSamples) {
  train(5,
        "--model mlp --global-batch 22 --steps 4 --no-shuffle --optimizer sgd --lr 0.5 "
        "--momentum 0 --weight-decay 0 --schedule constant --clip-value 0.02");
  const nn::Graph mlp = graph("mlp");
  std::vector<double> expected = start(mlp);
  double last_loss = 0;
  for (const auto& [begin, end] : {std::pair{0, 22}, {22, 44}, {44, 47}, {0, 22}}) {
    const Outcome outcome = run_reference(mlp, expected, samples("training", begin, end), true, 0);
    for (std::size_t index = 0; index < expected.size(); ++index) {
      expected[index] -= 0.5 * std::clamp(outcome.gradient[index] / (end - begin), -0.02, 0.02);
    }
    last_loss = outcome.loss / (end - begin);
  }
  EXPECT_LT(distance(weights(mlp), expected), 1e-6);
  EXPECT_NEAR(number(summary(), "train_loss"), last_loss, 1e-5);
}

TEST_F(Program, ZeroStepsEvaluatesEachSampleOnceAndKeepsTheWeights) {
  const nn::Graph cnn = graph("cnn");
  train::save_weights(folder / "start", cnn, cnn.initial_weights(99));
  write_dataset(folder / "few", extent, {0, 1, 2, 3, 1});
  for (const auto& [name, count, size] : {std::tuple{"validation", 3, 13}, {"few", 8, 5}}) {
    train(count, std::string("--steps 0 --batch-size 2 --init-from start --val-data ") + name);
    EXPECT_TRUE(train::load_weights(path("model.safetensors"), cnn) == cnn.initial_weights(99));
    const Outcome expected = run_reference(cnn, weights(cnn), samples(name, 0, size), false, 0);
    EXPECT_EQ(number(summary(), "val_samples"), size);
    EXPECT_NEAR(number(summary(), "val_loss"), expected.loss / size, 1e-5);
    EXPECT_DOUBLE_EQ(number(summary(), "val_accuracy"), 1.0 * expected.correct / size);
  }
}

TEST_F(Program, LearnsSyntheticDataAndReportsInPlainLines) {
  const std::string output =
      train(2,
            "--data synthetic --val-data synthetic --batch-size 16 --steps 100 --optimizer adam "
            "--schedule constant");
  EXPECT_GT(number(summary(), "val_accuracy"), 0.95);
  EXPECT_EQ(number(summary(), "global_batch"), 32);
  EXPECT_EQ(number(summary(), "nodes"), 1);
  EXPECT_EQ(occurrences(summary(), "\"device\": \"cpu\""), 1);
  for (const char* key : {"samples_per_s", "peak_rss_mib", "data", "compute", "update"}) {
    EXPECT_GT(number(summary(), key), 0) << key;
  }
  EXPECT_GT(number(summary(), "exchange") + number(summary(), "wait"), 0);
  EXPECT_EQ(occurrences(read_file(path("metrics.jsonl")), "\n"), 3);
  EXPECT_EQ(occurrences(output, "epoch 1/1"), 1) << output;
  EXPECT_EQ(output.find_first_of("\r\x1b"), std::string::npos) << output;
  EXPECT_EQ(occurrences(output, " left "), 1 + occurrences(output, "\nstep ")) << output;
}

TEST_F(Program, RedrawsOneLineOnATerminal) {
  const data::Descriptor terminal(::posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK));
  ASSERT_EQ(::unlockpt(terminal.number()), 0);
  // The first redraw is due after a time, so the run grows until it lasts long enough.
  std::string shown;
  for (int steps = 400; steps < 30000 && shown.find("\r\x1b[K") == std::string::npos; steps *= 4) {
    const std::string flags = "--data synthetic --batch-size 16 --threads 1 --steps ";
    const std::string to_terminal = std::string(" >") + ::ptsname(terminal.number()) + " 2>&1";
    const std::string job = ranks(2, flags + std::to_string(steps));
    ASSERT_EQ(launch(job + to_terminal).status, 0);
    std::array<char, 4096> block{};
    for (ssize_t size; (size = ::read(terminal.number(), block.data(), block.size())) > 0;) {
      shown.append(block.data(), size);
    }
  }
  EXPECT_GT(occurrences(shown, "\r\x1b[K"), 0) << shown;
  EXPECT_GT(occurrences(shown, " left "), 0) << shown;
}

TEST_F(Program, EachRunWithoutOutGetsItsOwnFolder) {
  for (int run = 0; run < 2; ++run)
    ASSERT_EQ(launch(ranks(1, "--data training --steps 0")).status, 0);
  int finished = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder / "runs")) {
    finished += std::filesystem::exists(entry.path() / "summary.json") ? 1 : 0;
  }
  EXPECT_EQ(finished, 2);
}

TEST_F(Program, HelpAndVersionArePrintedOnce) {
  const Finished help = launch(ranks(3, "--help"));
  EXPECT_EQ(help.status, 0);
  EXPECT_EQ(occurrences(help.output, " [OPTIONS]"), 1);
  std::istringstream flags(
      "model data val-data batch-size global-batch epochs steps optimizer lr momentum weight-decay "
      "dropout clip-norm clip-value accumulate schedule warmup-epochs threads seed no-shuffle "
      "no-augment num-classes image-size init-from out device no-tf32 dtype version");
  for (std::string flag; flags >> flag;) {
    EXPECT_GE(occurrences(help.output, "\n  --" + flag + " "), 1) << flag;
  }
  const std::string version = launch(ranks(2, "--version")).output;
  EXPECT_TRUE(version.starts_with("roundel-train " ROUNDEL_VERSION "\nMPI: ")) << version;
  for (const char* line : {"\noneDNN: ", "\nCUDA: ", "\nNCCL: ", "\ncuDNN: "}) {
    EXPECT_EQ(occurrences(version, line), 1) << version;
  }
}

TEST_F(Program, BadInputGivesOneMessageAndWritesNothing) {
  write_file(folder / "cut", read_file(folder / "training").substr(0, 5000));
  expect_refused(ranks(3, "--lr fast"), "--lr: 'fast'");
  expect_refused(ranks(3, "--data cut"), "cut: is truncated");
  expect_refused(ranks(3, "--data training --init-from validation"), "no tensor \"conv1.weight\"");
  expect_refused(ranks(3, "--data training --out training/below"), "--out training/below");
  EXPECT_FALSE(std::filesystem::exists(folder / "runs"));
}

TEST_F(Program, AskingForAGpuThatIsNotThereGivesOneMessage) {
  expect_refused(ranks(2, "--data training --device cuda"), "cannot use CUDA: ");
  EXPECT_FALSE(std::filesystem::exists(folder / "runs"));
}

// Loading cuBLAS would add 200 MiB.
TEST_F(Program, WithoutAGpuItSaysSoAndLoadsNoneOfItsLibraries) {
  EXPECT_EQ(occurrences(train(2, "--steps 1"), "using the CPU: "), 1);
  EXPECT_TRUE(mentions(summary(), {"\"device\": \"cpu\"", "\"gpu_path\": null"}));
  EXPECT_LT(number(summary(), "peak_rss_mib"), 150);
}

TEST_F(Program, BadInputOnOneRankEndsThemAll) {
  const std::string good = ranks(2, "--data training") + " :";
  expect_refused(good + ranks(1, "--data training --bogus"), "--bogus");
  expect_refused(good + ranks(1, "--data absent"), "absent: No such file or directory (on rank 2");
  expect_refused(good + ranks(1, "--data training --lr 3"), "--lr: must be the same on all ranks");
  expect_refused(good + " -x ROUNDEL_TIMEOUT=soon" + ranks(1, "--data training"), "soon");
  EXPECT_FALSE(std::filesystem::exists(folder / "runs"));
}

TEST_F(Program, AnEarlierRunIsNeverOverwritten) {
  write_file(folder / "old/model.safetensors", "precious");
  expect_refused(ranks(2, "--data training --out old"), "already holds model.safetensors");
  EXPECT_EQ(read_file(folder / "old/model.safetensors"), "precious");
  EXPECT_FALSE(std::filesystem::exists(folder / "old/metrics.jsonl"));
}

TEST_F(Program, DivergenceStopsWithAHint) {
  expect_refused(ranks(3, "--data training --lr 1e20 --steps 100000 --out wild"),
                 "Try a --lr below", 1);
  EXPECT_FALSE(std::filesystem::exists(folder / "wild/model.safetensors"));
}

TEST_F(Program, ResultsThatCannotBeWrittenEndTheJobWithOneMessage) {
  write_file(folder / "blocked/model.safetensors.partial/obstacle", "");
  const Finished result = launch(ranks(3, "--data training --steps 1 --out blocked"));
  EXPECT_EQ(result.status, 1);
  const std::string message =
      "error: the results were not written: blocked/model.safetensors: cannot write";
  ASSERT_EQ(occurrences(result.output, message), 1) << result.output;
  EXPECT_EQ(result.output.find("error: "), result.output.find(message)) << result.output;
  EXPECT_FALSE(std::filesystem::exists(folder / "blocked/summary.json"));
}

TEST(WeightsFile, TakesTheNamesAndShapesOfTimmsDenseLayers) {
  const models::Model model{"dense", [](const models::ModelOptions& options) {
                              return nn::Graph({2})
                                  .add(nn::Linear{1}, "classifier.0")
                                  .add(nn::Linear{options.classes}, "classifier.6");
                            }};
  const TemporaryFolder folder;
  const std::vector<float> values{1, 2, 3, 4, 5, 6, 7};
  data::write_safetensors(folder / "timm",
                          {{"pre_logits.fc1.weight", "F32", {1, 2, 1, 1}},
                           {"pre_logits.fc1.bias", "F32", {1}},
                           {"head.fc.weight", "F32", {2, 1}},
                           {"head.fc.bias", "F32", {2}}},
                          bytes_of(values));
  const data::SafetensorsFile file(folder / "timm");
  EXPECT_EQ(train::first_missing(file, model.build(model.usual)), nullptr);
  EXPECT_EQ(train::stored_size(file, model, model.usual, &models::ModelOptions::classes, 100), 2);
  EXPECT_EQ(train::load_weights(file.path(), model.build({{}, 2})), values);
}

}  // namespace
}  // namespace roundel::testing
