/* Kept out of error.c so that the engines and programs can link a copy. They cannot copy error.c,
 * whose thread-local error text must exist only once. */
#include "base/error.h"

#include <string.h>

void bsk_set_system_detail(const char *what, int number) {
    char scratch[128] = "";
#ifdef __GLIBC__ /* its strerror_r returns the text, and may leave the buffer alone */
    const char *text = strerror_r(number, scratch, sizeof scratch);
#else
    const char *text = strerror_r(number, scratch, sizeof scratch) ? "unknown error" : scratch;
#endif
    bsk_fail(BSK_ESYSTEM, "%s: %s", what, text);
}
