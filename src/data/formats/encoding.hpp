#include "data/formats/text_file.hpp"
