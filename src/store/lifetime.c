#include "store/lifetime.h"

#include "actor/internal.h"
#include "store/writer.h"

struct bsk_store_use {
    bsk_cleanup cleanup;
    bsk_runtime *rt;
    bsk_store *store; /* NULL once it has ended */
};

static bool is_counted(const bsk_store *store) {
    return store->size >= offsetof(bsk_store, users_) + sizeof store->users_;
}

/* `users_` leaves out the program's own reference, so the last caller finds it at 0. Acquire and
 * release: the store is closed after all that the other users did. */
void bsk_store_close(bsk_store *store) {
    if (store && (!is_counted(store) || !__atomic_fetch_sub(&store->users_, 1, __ATOMIC_ACQ_REL)))
        store->close(store);
}

static void end_at_shutdown(bsk_cleanup *cleanup) {
    bsk_store_use *use = BSK_CONTAINER(cleanup, bsk_store_use, cleanup);
    bsk_store_close(use->store);
    bsk_free(bsk_allocator_of(use->rt), use);
}

bsk_err bsk_store_use_begin(bsk_runtime *rt, bsk_store *store, bsk_store_use **out) {
    *out = NULL;
    if (!is_counted(store)) return BSK_OK;
    bsk_store_use *use = *out = bsk_alloc(bsk_allocator_of(rt), sizeof *use);
    if (!use) return bsk_no_memory();
    *use = (bsk_store_use){{.run = end_at_shutdown}, rt, store};
    __atomic_fetch_add(&store->users_, 1, __ATOMIC_RELAXED);
    bsk_at_shutdown(rt, &use->cleanup);
    return BSK_OK;
}

void bsk_store_use_end(bsk_store_use *use) {
    if (!use || bsk_writer_await(use->rt, use->store)) return;
    bsk_store_close(use->store);
    use->store = NULL;
}
