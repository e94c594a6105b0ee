#include "data/formats/strings.hpp"
