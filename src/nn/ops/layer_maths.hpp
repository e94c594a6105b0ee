#pragma once
#include "nn/maths/cross_entropy.hpp"
#include "nn/maths/elements.hpp"
