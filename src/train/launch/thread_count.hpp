#pragma once
#include "train/launch/cpu_allocation.hpp"
