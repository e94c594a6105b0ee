#include "comm/health/timeouts.hpp"
