#include "data/formats/files.hpp"
