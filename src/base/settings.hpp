#include "comm/settings/settings.hpp"
