/* Kept out of error.c so that the engines and programs can link a copy. They cannot copy error.c,
 * whose thread-local error text must exist only once. */
#include "base/error.h"

#include <string.h>

void bsk_set_system_detail(const char *what, int number) {
    char scratch[128];
    bsk_fail(BSK_ESYSTEM, "%s: %s", what, strerror_r(number, scratch, sizeof scratch));
}
