#pragma once
#include "train/config/table/additions.hpp"
