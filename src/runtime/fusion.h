#include "fuse/chain.h"
