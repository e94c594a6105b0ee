// `roundel pack`, `train` and `roundel predict` as programs. The environment names them.
#include <fmt/core.h>

#include "data/formats/safetensors.hpp"
#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

class Commands : public ::testing::Test {
 protected:
  Finished in_folder(const std::string& command) const {
    return run_shell("cd '" + folder.path() + "' && OMP_NUM_THREADS=1 " + command);
  }
  Finished roundel(const std::string& words) const {
    return in_folder("'" + from_build("ROUNDEL_TEST_TOOL") + "' " + words);
  }
  Finished train(int ranks, const std::string& flags) const {
    return in_folder(fmt::format("{} -np {} '{}' --device cpu --threads 1 {}",
                                 from_build("ROUNDEL_TEST_MPIRUN"), ranks,
                                 from_build("ROUNDEL_TEST_TRAIN"), flags));
  }

  void expect_refused(const std::string& words, const std::string& cause) const {
    const Finished result = roundel(words);
    EXPECT_EQ(result.status, 2) << result.output;
    EXPECT_EQ(occurrences(result.output, "error: "), 1) << result.output;
    EXPECT_TRUE(mentions(result.output, {cause}));
  }

  /// An mlp whose logits are its first inputs, or zero where those are negative.
  void write_pass_through(const char* name, int inputs, const data::Metadata& metadata) const {
    std::vector<data::TensorToStore> tensors;
    std::string values;
    for (const int outputs : {256, 128, 3}) {
      const std::string layer = "fc" + std::to_string(tensors.size() / 2 + 1);
      tensors.push_back({layer + ".weight", "F32", {outputs, inputs}});
      tensors.push_back({layer + ".bias", "F32", {outputs}});
      std::vector<float> weights(outputs * inputs + outputs);
      for (int unit = 0; unit < 3; ++unit) weights[unit * inputs + unit] = 1;
      values += bytes_of(weights);
      inputs = outputs;
    }
    data::write_safetensors(folder / name, tensors, values, metadata);
  }

  static data::Metadata described(const char* input, const char* samples) {
    return {{"roundel.model", "mlp"},
            {"roundel.input", input},
            {"roundel.samples", samples},
            {"roundel.framing", "thumbnail"}};
  }

  TemporaryFolder folder;
};

TEST_F(Commands, PackedPhotographsTrainAModelThatNamesThem) {
  for (int index = 0; index < 12; ++index) {
    const data::ImageSize size{40 + index, 70 - index};
    const int shade = 200 + 4 * index;
    write_file(folder / fmt::format("in/train/bleu é/{}.jpg", index),
               jpeg_file(flat_picture(size, {20, 40, shade})));
    write_file(folder / fmt::format("in/train/red/{}.png", index),
               png_file(flat_picture(size, {shade, 40, 20})));
  }
  write_file(folder / "in/val/red/1.jpg", jpeg_file(flat_picture({9, 9}, {255, 0, 0})));
  ASSERT_EQ(roundel("pack in packed --resize 32").status, 0);
  const Finished trained = train(2,
                                 "--model mlp --data packed --val-data in/val --image-size 8 "
                                 "--global-batch 8 --steps 12 --lr 0.05 --out run");
  ASSERT_EQ(trained.status, 0) << trained.output;
  EXPECT_TRUE(mentions(read_file(folder / "run/summary.json"), {"\"val_accuracy\": 1"}));

  const Finished named = roundel("predict run in/train --top 1");
  EXPECT_EQ(named.status, 0);
  EXPECT_EQ(occurrences(named.output, "%  bleu é\nin/train/bleu é/"), 11) << named.output;
  EXPECT_EQ(occurrences(named.output, "%  red\n"), 12) << named.output;
}

TEST_F(Commands, FineTuningOnAugmentedImagesIsTheSameOnAnyRanks) {
  for (int index = 0; index < 120; ++index) {
    write_file(folder / fmt::format("in/{}/{}.jpg", index % 2, index),
               index == 7 ? "" : jpeg_file(wavy_picture({20 + index, 30}, index)));
  }
  write_pass_through("start", 3 * 4 * 4, {});
  const auto weights = [&](int ranks, const std::string& out, const char* flags) {
    const Finished trained =
        train(ranks, fmt::format("--model mlp --init-from start --data in --image-size 4 "
                                 "--global-batch 40 --epochs 2 --lr 0.1 --out {} {}",
                                 out, flags));
    EXPECT_EQ(trained.status, 0);
    EXPECT_TRUE(mentions(trained.output, {"in/1/7.jpg: is empty", "3 classes and this run has 2"}));
    const data::SafetensorsFile file(folder / out + "/model.safetensors");
    std::vector<float> values(3 * 4 * 4);
    file.read_floats(file.tensor("fc1.weight"), 0, values.size(), values.data());
    return values;
  };
  const std::vector<float> one = weights(1, "one", "");
  const auto distance_to = [&](const std::vector<float>& other) {
    float sum = 0;
    for (std::size_t at = 0; at < one.size(); ++at) sum += std::abs(one[at] - other[at]);
    return sum;
  };
  EXPECT_LT(100 * distance_to(weights(3, "three", "")),
            distance_to(weights(1, "plain", "--no-augment")));
}

TEST_F(Commands, PredictPreparesImagesAsTrainingDid) {
  write_file(folder / "x.png", png_file(flat_picture({5, 5}, {255, 128, 0})));
  // The logits are (1 - 0.485) / 0.229, (128 / 255 - 0.456) / 0.224 and 0.
  write_pass_through("photo", 3, described("3x1x1", "photo"));
  EXPECT_EQ(roundel("predict photo x.png").output,
            "x.png\n   81.0%  class 0\n   10.5%  class 1\n    8.5%  class 2\n");

  // Without metadata, an mlp is taken to be for 28x28 grey pixels. Pure green has the luma 150.
  write_pass_through("grey", 784, {});
  Picture dot = flat_picture({28, 28}, {0, 0, 0});
  dot.pixels[4] = '\xFF';
  write_file(folder / "dot.png", png_file(dot));
  write_file(folder / "names", "zero\r\none \"1\"\r\ntwo\r\n");
  const std::string json = roundel("predict grey dot.png --json -k 1 --classes names").output;
  EXPECT_TRUE(json.starts_with(
      R"({"file":"dot.png","top":[{"class":1,"name":"one \"1\"","probability":0.4737)"))
      << json;
}

TEST_F(Commands, PredictNamesWhatIsWrong) {
  write_pass_through("model", 3, described("3x1x1", "photo"));
  write_file(folder / "images/a.png", "");
  write_file(folder / "images/b.png", shade_png(1));
  write_file(folder / "images/._b.png", "");
  const Finished partly = roundel("predict model images --json");
  EXPECT_EQ(partly.status, 2);
  EXPECT_TRUE(mentions(partly.output, {R"({"file":"images/a.png","error":"is empty"})",
                                       R"({"file":"images/b.png","top":)", "1 of 2 images"}));
  expect_refused("predict model absent.png", "absent.png: No such file");
  expect_refused("predict images/b.png model", "comes first");
  expect_refused("predict model images --model seq2seq", "classify images: mlp, cnn");
  expect_refused("predict model images --model resnet18", "conv1.weight");
  expect_refused("predict model images --image-size 9", "3x9x9");
  write_file(folder / "names", "a\nb\n");
  expect_refused("predict model images --classes names", "names 2 classes, but the model has 3");
  write_pass_through("model", 3, described("3x1x1", "float32"));
  expect_refused("predict model images", "trained on arrays");
  write_pass_through("model", 3, described("3x1x-1", "photo"));
  expect_refused("predict model images", "roundel.input");
  write_dataset(folder / "model", {1, 1, 1}, {0});
  expect_refused("predict model images", "tensor names");
  expect_refused("pack absent out", "absent: No such file");
}

using SharedDataCommands = Commands;

TEST_F(SharedDataCommands, TheWebDatasetSampleTrains) {
  const std::string sample = from_build("ROUNDEL_TEST_SHARED_DATA") + "/webdataset/sample.tgz";
  const Finished trained = train(2, fmt::format("--data '{0}' --val-data '{0}' --no-augment --lr "
                                                "0.01 --global-batch 30 --epochs 20 --out run",
                                                sample));
  ASSERT_EQ(trained.status, 0) << trained.output;
  const std::string summary = read_file(folder / "run/summary.json");
  const std::string key = "\"val_accuracy\":";
  EXPECT_GT(std::stod(summary.substr(summary.find(key) + key.size())), 0.7) << summary;
}

}  // namespace
}  // namespace roundel::testing
