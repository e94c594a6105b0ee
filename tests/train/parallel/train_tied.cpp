#include "train/parallel/tied_model.hpp"

int main(int argc, char** argv) {
  return roundel::train::run(argc, argv, {{{"tied", roundel::testing::build_tied}}});
}
