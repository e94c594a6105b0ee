#include "data/vision/image_set.hpp"
