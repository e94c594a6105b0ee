// A model that names the task next_byte: train_next_byte --data FILE
#include <roundel/train.hpp>

namespace nn = roundel::nn;

int main(int argc, char** argv) {
  roundel::models::Model model;
  model.name = "trigram";
  model.task = "next_byte";
  model.build = [](const roundel::models::ModelOptions& options) {
    return nn::Graph(options.input)
        .add(nn::Linear{32}, "hidden")
        .add(nn::Relu{})
        .add(nn::Linear{options.classes}, "head");
  };
  return roundel::train::run(argc, argv, {{model}});
}
