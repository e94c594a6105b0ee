#pragma once
#include "train/config/table/build_description.hpp"
