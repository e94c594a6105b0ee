#include "data/text/tokenizer.hpp"
