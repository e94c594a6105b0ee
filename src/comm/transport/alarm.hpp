#include "comm/transport/control_channel.hpp"
