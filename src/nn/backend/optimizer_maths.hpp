#pragma once
#include "nn/maths/optimizers.hpp"
