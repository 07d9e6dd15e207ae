#include "device/check/check.h"
