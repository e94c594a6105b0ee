#pragma once
#include "train/launch/job_end.hpp"
