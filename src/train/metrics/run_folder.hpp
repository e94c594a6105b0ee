#include "train/checkpoint/run_folder.hpp"
