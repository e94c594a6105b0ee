#include "comm/trace/chrome_trace.hpp"
