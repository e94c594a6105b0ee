#pragma once
#include "nn/maths/grad_scaler.hpp"
