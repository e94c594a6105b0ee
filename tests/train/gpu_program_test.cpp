// Runs the real program, linked to the double of CUDA and its libraries.
#include <fmt/core.h>

#include <cstdio>
#include <set>
#include <sstream>

#include "nn/maths/grad_scaler.hpp"
#include "train/program_fixture.hpp"

namespace roundel::testing {
namespace {

// Each epoch has four batches of 11, and one of 3 that leaves a rank and some passes empty.
const std::string recipe = "--global-batch 11 --epochs 2 --lr 0.05 --dropout 0.3 --clip-norm 1 ";

class GpuProgram : public ProgramFixture {
 protected:
  struct Trained {
    std::vector<double> weights;
    std::string summary;
  };

  Trained trained() const { return {weights(graph("cnn")), summary()}; }

  const Trained& on_the_cpu() {
    static const Trained once = (train(1, recipe + "--device cpu"), trained());
    return once;
  }

  void expect_no_model(const Finished& job, const std::string& out) const {
    EXPECT_EQ(job.status, 1) << job.output;
    EXPECT_FALSE(std::filesystem::exists(folder / out + "/model.safetensors"));
    EXPECT_FALSE(std::filesystem::exists(folder / out + "/summary.json"));
  }
};

class EveryPath : public GpuProgram, public ::testing::WithParamInterface<const char*> {};

TEST_P(EveryPath, FourRanksTrainTheCpusModelAndTouchOnlyTheirOwnGpus) {
  const Trained& expected = on_the_cpu();
  EXPECT_GT(distance(expected.weights, start(graph("cnn"))), 1e-2);
  const std::string path = GetParam();
  for (const int first_node : {2, 3}) {
    variables = "ROUNDEL_TEST_GPU_TRACE=1 ROUNDEL_GPU_PATH=" + path +
                " ROUNDEL_TEST_GPU_SEED=" + std::to_string(first_node == 2 ? 1 : path.size());
    // Several buckets, whose exchange overlaps the backward pass.
    if (first_node == 3) variables += " ROUNDEL_FUSION_THRESHOLD=40KiB";
    const std::string output =
        train(std::vector{first_node, 4 - first_node},
              recipe + "--no-tf32 --accumulate " + std::to_string(first_node - 1));
    EXPECT_LT(distance(trained().weights, expected.weights), 1e-6);
    for (const char* key : {"train_loss", "train_accuracy", "val_loss", "val_accuracy"}) {
      EXPECT_NEAR(number(summary(), key), number(expected.summary, key), 1e-6) << key;
    }
    EXPECT_TRUE(mentions(summary(), {"\"device\": \"cuda\"", "\"gpu_path\": \"" + path + '"',
                                     "\"tf32\": false", "\"nodes\": 2"}));

    std::set<std::pair<int, int>> touched;
    std::istringstream lines(output);
    for (std::string line; std::getline(lines, line);) {
      int rank = 0;
      int gpu = 0;
      if (std::sscanf(line.c_str(), "gpu double: rank %d touches GPU %d", &rank, &gpu) == 2) {
        touched.emplace(rank, gpu);
      }
    }
    const std::set<std::pair<int, int>> own{
        {0, 0}, {1, 1}, {2, 2 % first_node}, {3, 3 - first_node}};
    EXPECT_EQ(touched, own) << output;
  }
}

INSTANTIATE_TEST_SUITE_P(, EveryPath, ::testing::Values("nccl", "nccl+mpi", "mpi"));

TEST_F(GpuProgram, Tf32IsTheDefaultAndARunRepeatsWhateverTheOrderOfWork) {
  const Trained& exact = on_the_cpu();
  EXPECT_TRUE(mentions(train(2, recipe), {"device cuda, TF32 allowed"}));
  const Trained first = trained();
  EXPECT_TRUE(mentions(first.summary, {"\"tf32\": true"}));
  EXPECT_GT(distance(first.weights, exact.weights), 1e-6);
  EXPECT_LT(distance(first.weights, exact.weights), 1e-2);
  variables = "ROUNDEL_TEST_GPU_SEED=7";
  train(2, recipe);
  EXPECT_EQ(distance(trained().weights, first.weights), 0);
}

TEST_F(GpuProgram, AlgorithmsAreLoggedAndMayBeNondeterministic) {
  variables = "ROUNDEL_LOG_LEVEL=debug";
  EXPECT_TRUE(mentions(train(1, "--steps 1 --global-batch 4 --nondeterministic"),
                       {"the weight gradient of layer 0, a convolution of 4 x 1x",
                        "algorithm 3, not deterministic"}));
}

TEST_F(GpuProgram, SixteenBitsLearnAsTheCpuDoes) {
  const std::string flags =
      "--data synthetic --image-size 16 --num-classes 4 --global-batch 16 --steps 60 --lr 0.02 "
      "--schedule constant ";
  train(1, flags + "--device cpu");
  const double expected = number(summary(), "train_loss");
  ASSERT_LT(expected, 0.8 * std::log(classes));  // It is the mean from the first step on.
  for (const char* type : {"bf16", "fp16"}) {
    EXPECT_TRUE(
        mentions(train(2, flags + "--dtype " + type), {"device cuda, " + std::string(type)}));
    EXPECT_NEAR(number(summary(), "train_loss"), expected, 0.01) << type;
    EXPECT_NE(number(summary(), "train_loss"), expected) << type;
  }
}

TEST_F(GpuProgram, Bf16IsRefusedBeforeAmpere) {
  variables = "ROUNDEL_TEST_GPU_GENERATION=7";
  expect_refused(ranks(2, "--data training --dtype bf16"), "(Ampere) or newer. Use fp16");
  EXPECT_TRUE(mentions(train(1, "--steps 1 --dtype fp16"), {"device cuda, fp16"}));
}

TEST_F(GpuProgram, AnInfOnOneRankHalvesTheLossScaleWhichSurvivesAResume) {
  // The last sample overflows fp16, once in each epoch of 6 steps.
  std::string data = read_file(folder / "training");
  data.replace(data.size() - sizeof(float), sizeof(float), bytes_of<float>({1e6F}));
  write_file(folder / "training", data);
  const std::string flags = "--model mlp --global-batch 8 --dtype fp16 ";
  train(2, flags + "--steps 18");
  const std::vector<double> expected = weights(graph("mlp"));
  EXPECT_EQ(number(summary(), "loss_scale"), nn::first_loss_scale / 8);

  train(2, flags + "--steps 6");
  EXPECT_EQ(number(summary(), "loss_scale"), nn::first_loss_scale / 2);
  const Finished resumed = launch(ranks(2, flags +
                                               "--data training --val-data validation "
                                               "--steps 18 --resume --out " +
                                               path("")));
  ASSERT_EQ(resumed.status, 0) << resumed.output;
  EXPECT_EQ(occurrences(resumed.output, "afresh"), 0) << resumed.output;
  EXPECT_EQ(number(summary(), "loss_scale"), nn::first_loss_scale / 8);
  EXPECT_EQ(weights(graph("mlp")), expected);
}

TEST_F(GpuProgram, TheCpuCanBeChosenAndThenNoGpuIsTouched) {
  variables = "ROUNDEL_TEST_GPU_TRACE=1";
  EXPECT_EQ(occurrences(train(2, "--steps 1 --device cpu"), "touches GPU"), 0);
  EXPECT_TRUE(mentions(summary(), {"\"device\": \"cpu\"", "\"tf32\": false"}));
}

TEST_F(GpuProgram, NoDriverOrNoGpuIsOneMessage) {
  variables = "ROUNDEL_TEST_GPU_DRIVER=none";
  expect_refused(ranks(2, "--data training --device cuda"), "no NVIDIA driver");
  variables = "ROUNDEL_TEST_GPUS=0";
  expect_refused(ranks(2, "--data training --device cuda"), "no GPU is visible");
}

// After start-up's three launches, each step has one. So the fault comes once in the middle of a
// run, and once in its last exchange, when only the weights are left to write.
TEST_F(GpuProgram, AnNcclErrorEndsTheJobAndNoModelIsWritten) {
  variables =
      "ROUNDEL_TEST_NCCL_FAULT=error ROUNDEL_TEST_NCCL_FAULT_RANK=2 "
      "ROUNDEL_TEST_NCCL_FAULT_AFTER=5";
  for (const char* steps : {"1000", "3"}) {
    const Finished job = launch(
        ranks(3, fmt::format("--data training --global-batch 6 --steps {0} --out {0}", steps)));
    expect_no_model(job, steps);
    EXPECT_TRUE(mentions(job.output, {"error: rank ", "rank 2", "NCCL"}));
    EXPECT_EQ(occurrences(job.output, "not finite"), 0) << job.output;
  }
}

TEST_F(GpuProgram, AnNcclHangEndsTheJobAndNoModelIsWritten) {
  variables =
      "ROUNDEL_TEST_NCCL_FAULT=hang ROUNDEL_TEST_NCCL_FAULT_RANK=1 "
      "ROUNDEL_TEST_NCCL_FAULT_AFTER=8 ROUNDEL_TIMEOUT=3s";
  const Finished job = launch(ranks(3, "--data training --global-batch 6 --out hung"));
  expect_no_model(job, "hung");
  EXPECT_TRUE(mentions(job.output, {"error: rank ", "ROUNDEL_TIMEOUT", "NCCL is stuck"}));
}

TEST_F(GpuProgram, RunningOutOfMemorySaysHowMuchAndWhatToChange) {
  variables = "ROUNDEL_TEST_GPU_MEMORY=" + std::to_string(128 << 20);
  const Finished job = launch(ranks(2, "--data synthetic --batch-size 2000 --out large"));
  expect_no_model(job, "large");
  EXPECT_TRUE(mentions(job.output, {"out of memory on GPU", "needs at least", "MiB more",
                                    "of 128.0 MiB are free", "--accumulate"}));
}

}  // namespace
}  // namespace roundel::testing
