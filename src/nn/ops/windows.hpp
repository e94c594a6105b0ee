#pragma once
#include "nn/ops/pooling.hpp"
