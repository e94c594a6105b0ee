#include "train/metrics/summary.hpp"
