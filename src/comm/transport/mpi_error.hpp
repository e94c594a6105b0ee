#include "comm/transport/communicator.hpp"
