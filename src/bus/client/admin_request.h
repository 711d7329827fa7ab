/* Asking a bus's router or metrics actor from a plain thread. */
#ifndef BSK_BUS_CLIENT_ADMIN_REQUEST_H
#define BSK_BUS_CLIENT_ADMIN_REQUEST_H

#include "bus/protocol/bus.h"
#include "bus/protocol/messages.h"
#include <busker/ask.h>

typedef enum {
    BSK_ASK_ROUTER,
    BSK_ASK_ROUTER_ONCE, /* BSK_EUNKNOWN in place of asking again what may have been done */
    BSK_ASK_METRICS,
} bsk_bus_question;

/* Tries until the timeout, and finds the broker anew each time, as it may have been replaced. */
bsk_err bsk_ask_bus(bsk_bus *bus, bsk_bus_question how, bsk_msg question, int64_t timeout_ms,
                    bsk_out answer);

/* In admin_calls.c. Sends `open` as an inspection, which starts no session.
 * Owner of *out: the caller. */
bsk_err bsk_inspect_stream(bsk_bus *bus, const char *address, bsk_open_mail open,
                           int64_t timeout_ms, bsk_opened_mail **out);

/* As bsk_inspect_stream, for what a broker of 0.1.0 would ignore. That gives BSK_EPROTOCOL, with a
 * text that names the `feature`. */
bsk_err bsk_inspect_new_stream(bsk_bus *bus, const char *address, bsk_open_mail open,
                               const char *feature, int64_t timeout_ms, bsk_opened_mail **out);

/* Only makes that check, ahead of an order: the answer to an order would come too late. */
bsk_err bsk_check_stream_has(bsk_bus *bus, const char *address, const char *feature,
                             int64_t timeout_ms);

/* Gives BSK_EPROTOCOL. */
bsk_err bsk_broker_too_old(const char *feature);

#endif
