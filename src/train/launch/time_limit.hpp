#pragma once
#include "train/launch/stop_request.hpp"
