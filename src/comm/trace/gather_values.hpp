#include "comm/collectives/allgather_object.hpp"
