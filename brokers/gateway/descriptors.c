#include "descriptors.h"

#include "program/program.h"

#include <unistd.h>

/* For the runtime, its links and libzmq's threads. */
enum { RESERVED = 64 };

static long unclaimed;

void descriptors_count(void) {
    program_raise_descriptor_limit();
    unclaimed = sysconf(_SC_OPEN_MAX) - RESERVED;
}

bsk_err descriptors_claim(int count) {
    if (unclaimed < count) return bsk_fail(BSK_EFULL, "the limit on open files is too near");
    unclaimed -= count;
    return BSK_OK;
}

void descriptors_release(int count) {
    unclaimed += count;
}
