/* Apart from error.c, whose thread-local must exist once, so that an engine can have a copy. */
#include "base/error.h"

#include <string.h>

void bsk_set_system_detail(const char *what, int number) {
    char scratch[128];
    bsk_fail(BSK_ESYSTEM, "%s: %s", what, strerror_r(number, scratch, sizeof scratch));
}
