#include "data/vision/transforms.hpp"
