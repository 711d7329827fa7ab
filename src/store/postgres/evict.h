/* A node that freezes in a transaction keeps its locks, and no timeout of the server ends a
 * session that is part-way through a message. So a node that is kept waiting ends that session. */
#ifndef BSK_POSTGRES_EVICT_H
#define BSK_POSTGRES_EVICT_H

#include "store/postgres/connection.h"

/* For a connection's `when_slow`. It asks on a second connection, because the server tells who is
 * in the way only while the first still waits. */
void bsk_pg_evict_blockers(bsk_pg *waiting);

#endif
