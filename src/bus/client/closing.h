/* A bus's producers, those that have been closed and are still sending too, and what closed
 * producers lost.
 * The bus and each of its handles hold a reference, since either may go first. */
#ifndef BSK_BUS_CLIENT_CLOSING_H
#define BSK_BUS_CLIENT_CLOSING_H

#include "bus/client/outcomes.h"
#include "bus/protocol/bus.h"

typedef struct bsk_closing bsk_closing;

/* NULL if there is no memory. The next two accept NULL. */
bsk_closing *bsk_closing_new(bsk_runtime *rt);
bsk_closing *bsk_closing_ref(bsk_closing *closing);
void bsk_closing_unref(bsk_closing *closing);

/* A producer is listed from its opening until it has finished. These accept NULL, and the second an
 * item that is not listed. */
void bsk_closing_list(bsk_closing *closing, bsk_item *producer);
void bsk_closing_unlist(bsk_closing *closing, bsk_item *producer);

/* Calls `each` for the listed producers, with a lock held that comes after theirs, until it fails.
 */
bsk_err bsk_closing_each(bsk_closing *closing, bsk_err (*each)(void *user, bsk_item *producer),
                         void *user);

/* From the first until the second, which its session actor calls, a producer keeps the bus and the
 * runtime going. */
void bsk_closing_begin(bsk_closing *closing);
void bsk_closing_end(bsk_closing *closing);

void bsk_closing_add_losses(bsk_closing *closing, const char *address, const bsk_losses *losses);

/* Moves what has been lost so far to `out`, for the caller to report. */
void bsk_closing_take_losses(bsk_closing *closing, bsk_losses *out);

/* Whether the program is waiting for these producers, to close the bus or to shut down. */
bool bsk_closing_is_awaited(bsk_closing *closing);

/* For bsk_bus_close: waits for the producers for up to timeout_ms, and gives what was lost so far.
 * If some are still sending, it returns false, and the last of them stops the bus's actor. */
bool bsk_closing_await(bsk_closing *closing, bsk_pid bus, int64_t timeout_ms, bsk_losses *out);

#endif
