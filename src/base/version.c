/* The release number, which the build supplies. */
#include "pare/runtime.h"

const char *pare_version(void) {
    return PARE_VERSION;
}
