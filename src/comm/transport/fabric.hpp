#include "comm/transport/hierarchy.hpp"
