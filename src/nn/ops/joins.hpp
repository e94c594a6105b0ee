#pragma once
#include "nn/backend/backend.hpp"
