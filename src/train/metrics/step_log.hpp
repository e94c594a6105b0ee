#include "train/metrics/step_timer.hpp"
