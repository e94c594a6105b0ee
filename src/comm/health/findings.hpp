#include "comm/health/liveness_probe.hpp"
