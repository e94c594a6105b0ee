#include "comm/health/watchdog.hpp"
