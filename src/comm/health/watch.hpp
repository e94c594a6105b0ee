#include "comm/health/wait_monitor.hpp"
