/* Jobs that HTTP clients hold. Each is held by a worker: a consumer with that one job in hand. So
 * the channel treats a lease that runs out as it does a worker that died, and no other job suffers.
 * A worker is drained except while a take waits on it, so nothing is prefetched. Afterwards it
 * stays open for a while, for the next take with the same options. */
#ifndef SERVICE_API_LEASES_H
#define SERVICE_API_LEASES_H

#include "busker/v1/api.pb-c.h"
#include "consumer_query.h"

#define LEASE_ORDER(kind) BUSKER__V1__SETTLE_LEASE__KIND__##kind
typedef Busker__V1__SettleLease lease_order;

/* A token is its node's id, a dot and a secret, both in hexadecimal. */
enum { LEASE_NODE_DIGITS = 16, LEASE_SECRET_BYTES = 16 };
enum { LEASE_TOKEN_LENGTH = LEASE_NODE_DIGITS + 1 + 2 * LEASE_SECRET_BYTES };

#define LEASE_GONE "the lease has ended: it ran out or was settled, or its broker stopped"

typedef struct lease_worker lease_worker;

/* The state of a request to /v1/take. */
typedef struct {
    consumer_query query;
    bsk_backoff retry;
    int64_t lease_ms;
    lease_worker *worker; /* until the request's answer has been delivered */
} lease_taker;

/* Answers the taker's request once a job comes. */
bsk_err lease_take(lease_taker *taker);

/* Unless the job was `delivered` to the client, it goes back with no attempt spent. */
void lease_take_ended(lease_taker *taker, bool delivered);

bool lease_taker_is_subscribed(const lease_taker *taker);

typedef struct lease_settler {
    /* With the reason in bsk_detail. BSK_ENOTFOUND means that the lease has gone. */
    void (*done)(struct lease_settler *settler, bsk_err result);
    lease_worker *worker;
} lease_settler;

/* For a lease of this node. Calls `done` once the channel has confirmed it, perhaps at once. */
void lease_settle(api_server *server, const lease_order *order, lease_settler *settler);

/* `done` will not be called. */
void lease_settler_leave(lease_settler *settler);

void leases_end_revoked(api_server *server);

/* Closes the workers that the server's phase has no use for. */
void leases_wind_down(api_server *server);

#endif
