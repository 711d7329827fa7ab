/* Connects to the first host that answers as a primary. */
#ifndef BSK_POSTGRES_DIAL_H
#define BSK_POSTGRES_DIAL_H

#include "store/postgres/target.h"

/* Gives each address timeout_ms. Notices go to `receive`, from the start. */
bsk_err bsk_pg_dial(bsk_pg_target *target, int64_t timeout_ms, PQnoticeReceiver receive, void *user,
                    PGconn **out);

#endif
