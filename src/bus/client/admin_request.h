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

#endif
