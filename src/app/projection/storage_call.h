/* Calls into an external storage. What it says besides its result reaches the caller through a
 * thread-local, so that one storage can wrap another without passing anything on. */
#ifndef BSK_APP_PROJECTION_STORAGE_CALL_H
#define BSK_APP_PROJECTION_STORAGE_CALL_H

#include <busker/projector.h>
#include <stdatomic.h>

/* Starts zeroed, and serves one call. */
typedef struct {
    const atomic_bool *cancelled; /* optional; the running actor's end interrupts the call too */
    /* After a failure: */
    bool refused;
    int64_t retry_after_ms;
} bsk_storage_call;

/* Both block, on a thread that meanwhile does not count against its pool's limit. */
bsk_err bsk_storage_apply(bsk_storage_call *call, const bsk_storage *storage,
                          const bsk_intent *intent);
bsk_err bsk_storage_get(bsk_storage_call *call, const bsk_storage *storage, bsk_bytes key,
                        bsk_buf **value);

#endif
