#pragma once
#include "train/config/table/flags.hpp"
