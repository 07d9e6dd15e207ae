/* libFuzzer's way in. PARE_FUZZ_TARGET names the target. */
#include "fuzz/targets.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static fuzz_target *target;
    if (target == NULL) {
        const char *name = getenv("PARE_FUZZ_TARGET");
        target = fuzz_target_named(name == NULL ? "" : name);
    }
    if (target == NULL) {
        fputs("set PARE_FUZZ_TARGET to a name from tests/fuzz/targets.c\n", stderr);
        exit(2);
    }
    target(data, size);
    return 0;
}
