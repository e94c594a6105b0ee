#include "data/loader/data_loader.hpp"
