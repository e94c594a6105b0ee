#pragma once
#include "train/launch/signals.hpp"
