// The `train` program, installed as `roundel-train`.
#include "roundel/train.hpp"

#include "train/launch/cpu_allocation.hpp"

int main(int argc, char** argv) {
  roundel::train::shorten_openmp_spin();
  return roundel::train::run(argc, argv);
}
