// The header's name in release 0.1.0.
#pragma once

#include "roundel/train/custom_op.hpp"
