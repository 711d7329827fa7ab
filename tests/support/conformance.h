/* The tests that every engine of busker/store.h must pass. */
#ifndef SUPPORT_CONFORMANCE_H
#define SUPPORT_CONFORMANCE_H

#include <busker/store.h>

/* Each is called on the test's thread, and may assert. */
typedef struct {
    void *(*make_place)(void);                     /* for a store that is new and empty */
    bsk_err (*open)(void *place, bsk_store **out); /* may be called again after a close */
    void (*destroy_place)(void *place);            /* after the last close */
    /* As `open`, with room for about that many bytes of messages. NULL if there is no such limit.
     */
    bsk_err (*open_capped)(void *place, uint64_t max_bytes, bsk_store **out);
} store_engine;

/* Runs them as a cmocka group, and returns how many failed. */
int run_conformance(const store_engine *engine);

#endif
