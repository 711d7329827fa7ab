/* The flush of a whole bus. It holds a reference to each producer, which does not keep another
 * thread from closing it, or the cache from evicting it. */
#include "bus/client/producer.h"
#include "bus/client/producer_cache.h"
#include <busker/client.h>

typedef struct {
    bsk_producer *producer;
    uint64_t end; /* what it had published when the flush began */
} mark;

typedef struct {
    const bsk_allocator *mem;
    bsk_buffer marks;
} mark_list;

static bsk_err add_mark(void *user, bsk_item *listed) {
    mark_list *list = user;
    mark added = {.producer = BSK_CONTAINER(listed, bsk_producer, core.listed)};
    bsk_err err = bsk_buffer_append(&list->marks, list->mem, BSK_KEY(added));
    if (!err) bsk_refs_take(&added.producer->core.refs);
    return err;
}

static void set_end(mark *of, bool seals) {
    bsk_producer *p = of->producer;
    bsk_handle_lock(&p->core);
    of->end = p->stats.published;
    if (seals && !p->core.closed) bsk_producer_seal(p); /* nothing more is coming to join it */
    bsk_handle_unlock(&p->core);
}

static bool is_awaited(const mark *of) {
    return !of->producer->core.closed && bsk_producer_is_pending(of->producer, of->end);
}

static bsk_err await_outcomes(const mark *of, bsk_wait *wait) {
    bsk_handle_core *core = &of->producer->core;
    bsk_handle_lock(core);
    while (is_awaited(of) && bsk_handle_wait(core, wait)) continue;
    bsk_err err = is_awaited(of)
                      ? bsk_handle_gave_up(core, BSK_ETIMEOUT, "some messages have no outcome yet")
                      : BSK_OK;
    bsk_handle_unlock(core);
    return err;
}

/* A producer that closes meanwhile passes its losses on, so the cache's and the bus's come last. */
static bsk_err report_losses(bsk_bus *bus, const mark *marks, size_t count) {
    bsk_losses losses = {0};
    for (size_t i = 0; i < count; i++) bsk_producer_take_losses(marks[i].producer, &losses);
    bsk_producer_cache_take_losses(bus->producers, &losses);
    bsk_closing_take_losses(bus->closing, &losses);
    return bsk_losses_error(&losses);
}

bsk_err bsk_bus_flush(bsk_bus *bus, int64_t timeout_ms) {
    bsk_err err = bsk_may_call(bus->rt, timeout_ms);
    if (err) return err;
    mark_list list = {.mem = bsk_allocator_of(bus->rt)};
    err = bsk_closing_each(bus->closing, add_mark, &list);
    mark *marks = (void *)list.marks.data;
    size_t count = list.marks.size / sizeof *marks;
    bsk_wait wait = {.rt = bus->rt, .timeout_ms = timeout_ms};
    for (size_t i = 0; !err && i < count; i++) set_end(&marks[i], timeout_ms > 0);
    for (size_t i = 0; !err && i < count; i++) err = await_outcomes(&marks[i], &wait);
    if (!err) err = report_losses(bus, marks, count);
    for (size_t i = 0; i < count; i++) bsk_handle_unref(&marks[i].producer->core);
    bsk_buffer_free(&list.marks, list.mem);
    return err;
}
