#pragma once
#include "nn/ops/batch_norm.hpp"
