#pragma once
#include "train/launch/console.hpp"
