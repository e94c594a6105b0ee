#include "roundel/bench/bench.hpp"
