// Runs a train program under mpirun on small data, and reads its results. The environment names
// both: see meson.build.
#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <filesystem>

#include "data/formats/safetensors.hpp"
#include "models/models.hpp"
#include "nn/reference.hpp"
#include "support/fixtures.hpp"
#include "support/launch.hpp"
#include "support/text_checks.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::testing {

constexpr nn::SampleShape extent{1, 16, 16};
constexpr int classes = 4;

inline double number(const std::string& json, const std::string& key) {
  const auto at = json.find('"' + key + "\":");
  if (at == std::string::npos) throw std::runtime_error("no " + key + " in " + json);
  return std::stod(json.substr(at + key.size() + 3));
}

inline double distance(const std::vector<double>& left, const std::vector<double>& right) {
  double largest = 0;
  for (std::size_t index = 0; index < left.size(); ++index) {
    const double difference = std::abs(left[index] - right.at(index));
    if (std::isnan(difference)) return INFINITY;
    largest = std::max(largest, difference);
  }
  return largest;
}

class ProgramFixture : public ::testing::Test {
 protected:
  ProgramFixture() {
    for (const auto& [name, count] : {std::pair{"training", 47}, std::pair{"validation", 13}}) {
      std::vector<std::int64_t> labels(count);
      for (int index = 0; index < count; ++index)
        labels[index] = (index * index + index / 3) % classes;
      write_dataset(folder / name, extent, labels);
    }
  }

  static std::string ranks(int count, const std::string& flags) {
    return " -np " + std::to_string(count) + " '" + from_build("ROUNDEL_TEST_TRAIN") + "' " + flags;
  }

  /// `job` is what follows mpirun's own flags.
  Finished launch(const std::string& job) const {
    return run_shell("cd '" + folder.path() + "' && TERM=xterm " + variables + " " +
                     from_build("ROUNDEL_TEST_MPIRUN") + job);
  }

  /// Trains into a new folder, whose files the methods below then read. Each entry of `nodes` is
  /// the number of ranks on a made-up node.
  std::string train(const std::vector<int>& nodes, const std::string& flags) {
    out_ = "out" + std::to_string(++runs_);
    const std::string all_flags =
        "--data training --val-data validation --threads 1 --out " + out_ + " " + flags;
    std::string job;
    for (std::size_t node = 0; node < nodes.size(); ++node) {
      job += (node > 0 ? " : -x ROUNDEL_HOST_NAME=node" + std::to_string(node) : "") +
             ranks(nodes[node], all_flags);
    }
    const Finished result = launch(job);
    if (result.status != 0) throw std::runtime_error(result.output);
    return result.output;
  }
  std::string train(int count, const std::string& flags) {
    return train(std::vector{count}, flags);
  }

  std::string path(const char* name) const { return folder / out_ + "/" + name; }
  std::string summary() const { return read_file(path("summary.json")); }
  std::vector<double> weights(const nn::Graph& graph) const {
    const std::vector<float> values = train::load_weights(path("model.safetensors"), graph);
    return {values.begin(), values.end()};
  }

  static nn::Graph graph(const char* model) {
    return models::find_model(model)->build({extent, classes});
  }
  static std::vector<double> start(const nn::Graph& graph) {
    const std::vector<float> values = graph.initial_weights(0);
    return {values.begin(), values.end()};
  }

  Samples samples(const char* name, int begin, int end) const {
    const data::SafetensorsFile file(folder / name);
    Samples read{std::vector<float>((end - begin) * extent.count()), {}, {}};
    file.read_floats(file.tensor("inputs"), begin * extent.count(), read.values.size(),
                     read.values.data());
    read.indices.resize(end - begin);
    file.read_integers(file.tensor("labels"), begin, end - begin, read.indices.data());
    read.labels.assign(read.indices.begin(), read.indices.end());
    return read;
  }

  void expect_refused(const std::string& job, const std::string& message, int status = 2) const {
    const Finished result = launch(job);
    EXPECT_EQ(result.status, status) << result.output;
    EXPECT_EQ(occurrences(result.output, "error: "), 1) << result.output;
    EXPECT_EQ(occurrences(result.output, message), 1) << result.output;
  }

  TemporaryFolder folder;
  std::string variables;  ///< NAME=value words for every job.

 private:
  int runs_ = 0;
  std::string out_;
};

}  // namespace roundel::testing
