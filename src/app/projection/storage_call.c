#include "app/projection/storage_call.h"

#include "actor/internal.h"

/* One wrong header must not stop a partition for years. */
enum { LONGEST_RETRY_AFTER_MS = 24 * 3600 * 1000 };

static _Thread_local bsk_storage_call *current;

/* Returns the call that was in progress: on the seeded scheduler, calls nest on one thread. */
static bsk_storage_call *enter(bsk_storage_call *call) {
    bsk_storage_call *outer = current;
    current = call;
    bsk_disown_detail();
    bsk_begin_external_wait();
    return outer;
}

static bsk_err leave(bsk_storage_call *outer, bsk_err err) {
    bsk_end_external_wait();
    current = outer;
    return err;
}

bsk_err bsk_storage_apply(bsk_storage_call *call, const bsk_storage *storage,
                          const bsk_intent *intent) {
    bsk_storage_call *outer = enter(call);
    return leave(outer, storage->apply(storage, intent));
}

bsk_err bsk_storage_get(bsk_storage_call *call, const bsk_storage *storage, bsk_bytes key,
                        bsk_buf **value) {
    bsk_storage_call *outer = enter(call);
    return leave(outer, storage->get(storage, key, value));
}

bsk_err bsk_storage_refuse(bsk_err err) {
    if (current) current->refused = true;
    return err;
}

bsk_err bsk_storage_retry_after(bsk_err err, int64_t delay_ms) {
    if (current) current->retry_after_ms = BSK_MIN(delay_ms, LONGEST_RETRY_AFTER_MS);
    return err;
}

bool bsk_storage_interrupted(void) {
    if (!current) return false;
    return bsk_running_actor_interrupted() || (current->cancelled && BSK_PEEK(current->cancelled));
}
