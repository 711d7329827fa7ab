/* Looks up a host's name within a deadline, which libpq cannot. */
#ifndef BSK_POSTGRES_LOOKUP_H
#define BSK_POSTGRES_LOOKUP_H

#include <busker/error.h>

typedef struct {
    size_t count;
    char items[8][64]; /* numeric */
} bsk_pg_addresses;

bsk_err bsk_pg_look_up(const char *name, int64_t deadline_ns, bsk_pg_addresses *out);

#endif
