#include "roundel/doctor/doctor.hpp"
