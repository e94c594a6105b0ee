#pragma once
#include "nn/batch.hpp"
