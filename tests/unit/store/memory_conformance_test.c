/* The bus's tests rest on this engine, so it is held to the same rules as a real one. */
#include "support/conformance.h"
#include "support/memory_store.h"

/* Its contents must outlive a close, so only the end of its place frees it. */
static void (*really_close)(bsk_store *store);

static void stay_open(bsk_store *store) {
    (void)store;
}

static void *make_store(void) {
    bsk_store *store = memory_store_new();
    really_close = store->close;
    store->close = stay_open;
    return store;
}

static bsk_err open_store(void *store, bsk_store **out) {
    *out = store;
    return BSK_OK;
}

static bsk_err open_capped(void *store, uint64_t max_bytes, bsk_store **out) {
    memory_store_cap(store, max_bytes);
    return open_store(store, out);
}

static void destroy_store(void *store) {
    really_close(store);
}

int main(void) {
    return run_conformance(&(store_engine){make_store, open_store, destroy_store, open_capped});
}
