#include "comm/health/flight_recorder.hpp"
