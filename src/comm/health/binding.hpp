#include "comm/transport/topology.hpp"
