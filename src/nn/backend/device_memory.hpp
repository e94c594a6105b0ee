#pragma once
#include "nn/backend/memory.hpp"
