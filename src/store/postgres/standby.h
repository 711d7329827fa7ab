/* A commit that waits for a synchronous standby does not notice that its client has gone, and
 * ending it would show data that no standby has. So no more commits are sent while one is stuck. */
#ifndef BSK_POSTGRES_STANDBY_H
#define BSK_POSTGRES_STANDBY_H

#include "store/postgres/connection.h"

typedef struct {
    bool stuck;   /* a commit has waited for a standby for half the timeout */
    bool missing; /* fewer standbys are connected than a commit needs */
} bsk_pg_standbys;

/* Also warns if the URL has several hosts, and this primary has no synchronous standby. */
bsk_err bsk_pg_ask_standbys(bsk_pg *connection, bsk_pg_standbys *out);

/* Gives BSK_EUNREACHABLE, with the cause. */
bsk_err bsk_pg_standby_away(void);

#endif
