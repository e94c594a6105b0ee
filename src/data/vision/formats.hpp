#include "data/vision/dataset_formats.hpp"
