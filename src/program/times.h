/* Times in RFC 3339, as nanoseconds since 1970, UTC. */
#ifndef PROGRAM_TIMES_H
#define PROGRAM_TIMES_H

#include <busker/error.h>

/* 2024-06-01T12:00:00Z or 2024-06-01T14:00:00.25+02:00; anything else gives BSK_EINVAL. A time
 * beyond what 64 bits hold, the years 1678 to 2261, gives the nearest that they do. */
bsk_err parse_time_ns(const char *text, int64_t *out);

/* By this machine's clock. */
int64_t time_now_ns(void);

typedef struct {
    char text[48];
} time_text;

/* In UTC with nine decimals, so that it reads back exactly, and sorts as text. */
time_text print_time(int64_t ns);

#endif
