/* The coordinator as the application calls it. */
#include "bus/protocol/bus.h"
#include "bus/source/source.h"

enum { DEFAULT_MAX_RUNNING = 256, DEFAULT_DRAIN_MS = 30000, DEFAULT_FLUSH_MS = 1000 };

const char *bsk_source_state_name(bsk_source_state state) {
    static const char *const names[] = {"waiting",  "opening", "running", "draining",
                                        "complete", "stopped", "failed"};
    return (size_t)state < BSK_COUNT_OF(names) ? names[state] : "unknown";
}

static void stop_and_unref(bsk_coordinator *coordinator) {
    bsk_stop(coordinator->rt, coordinator->pid);
    bsk_coordinator_unref(coordinator);
}

bsk_err bsk_coordinator_open(bsk_bus *bus, const bsk_coordinator_options *options,
                             bsk_coordinator **out) {
    *out = NULL;
    bsk_coordinator_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    bsk_coordinator *coordinator = bsk_alloc(bsk_allocator_of(bus->rt), sizeof *coordinator);
    if (!coordinator) return bsk_no_memory();
    *coordinator = (bsk_coordinator){.refs = 1,
                                     .rt = bus->rt,
                                     .bus = bus,
                                     .max_running = BSK_OR(given.max_running, DEFAULT_MAX_RUNNING)};
    bsk_cond_lock_init(&coordinator->lock);
    err = bsk_coordinator_spawn(coordinator);
    if (err) stop_and_unref(coordinator);
    else *out = coordinator;
    return err;
}

/* The producer opens only in the source's turn, so what its options point to is copied. */
static bsk_err read_options(bsk_source *source, const bsk_source_options *options) {
    bsk_source_options given;
    bsk_producer_options *producer = &source->producer_options;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err) err = BSK_READ_OPTIONS(producer, given.producer);
    if (!err && producer->name) err = bsk_check_name("producer's name", bsk_text(producer->name));
    if (err) return err;
    source->drain_ms = bsk_time_or(given.drain_ms, DEFAULT_DRAIN_MS);
    source->flush_ms = given.flush_ms < 0 ? BSK_FOREVER : BSK_OR(given.flush_ms, DEFAULT_FLUSH_MS);
    producer->size = sizeof *producer;
    producer->counts_only = false;
    if (producer->name) {
        bsk_put(source->producer_name, bsk_text(producer->name));
        producer->name = source->producer_name;
        producer->halt_on_failure = true;
    }
    if (producer->retry) {
        source->retry = *producer->retry;
        producer->retry = &source->retry;
    }
    return BSK_OK;
}

static bsk_err describe(bsk_source *source, const char *name, const char *address,
                        const bsk_source_type *type) {
    bsk_err err = bsk_check_name("source's name", bsk_text(name));
    if (!err) err = bsk_address_check(address, false, NULL);
    if (!err) err = BSK_READ_OPTIONS(&source->type, type);
    if (err) return err;
    if (!source->type.next) return bsk_fail(BSK_EINVAL, "a source's type needs `next`");
    source->status.size = sizeof source->status;
    bsk_put(source->status.name, bsk_text(name));
    bsk_put(source->status.address, bsk_text(address));
    return BSK_OK;
}

static bsk_err add_to_table(bsk_coordinator *coordinator, bsk_source *source) {
    bsk_bytes name = bsk_text(source->status.name);
    if (coordinator->closing) return bsk_fail(BSK_ECLOSED, "the coordinator is closing");
    if (bsk_table_find(&coordinator->sources, name))
        return bsk_fail(BSK_EEXISTS, "a source is already named '%s'", source->status.name);
    bsk_table_add(&coordinator->sources, bsk_allocator_of(coordinator->rt), &source->entry, name);
    bsk_list_append(&coordinator->waiting, &source->item);
    bsk_actor_event_signal(coordinator->rt, coordinator->wakeup);
    return BSK_OK;
}

bsk_err bsk_source_add(bsk_coordinator *coordinator, const char *name, const char *address,
                       const bsk_source_type *type, void *user, const bsk_source_options *options) {
    if (bsk_is_inherited(coordinator->rt)) return bsk_check_not_inherited(coordinator->rt);
    bsk_source *source = bsk_alloc(bsk_allocator_of(coordinator->rt), sizeof *source);
    if (!source) return bsk_no_memory();
    *source = (bsk_source){
        .coordinator = coordinator, .user = user, .refs = 1, .fd = -1, .next_flush_ms = BSK_NEVER};
    bsk_err err = describe(source, name, address, type);
    if (!err) err = read_options(source, options);
    bsk_cond_acquire(&coordinator->lock);
    if (!err) err = add_to_table(coordinator, source);
    bsk_cond_release(&coordinator->lock);
    if (err) bsk_free(bsk_allocator_of(coordinator->rt), source);
    return err;
}

/* From here to await_end, the lock is held. */

static bool has_ended(const bsk_source *source) {
    return source->status.state >= BSK_SOURCE_COMPLETE;
}

static void stop(bsk_coordinator *coordinator, bsk_source *source) {
    source->stop_wanted = true;
    if (source->wakeup) bsk_actor_event_signal(coordinator->rt, source->wakeup);
    if (has_ended(source) && !coordinator->closing) /* to withdraw its report */
        bsk_actor_event_signal(coordinator->rt, coordinator->wakeup);
    if (source->status.state != BSK_SOURCE_WAITING) return;
    bsk_list_remove(&coordinator->waiting, &source->item);
    source->status.state = BSK_SOURCE_STOPPED;
    bsk_cond_wake(&coordinator->lock);
}

void bsk_source_unref(bsk_source *source) {
    if (--source->refs == 0) bsk_free(bsk_allocator_of(source->coordinator->rt), source);
}

static bsk_err result_of(const bsk_source *source) {
    const bsk_source_status *status = &source->status;
    if (!has_ended(source))
        return bsk_fail(BSK_ETIMEOUT, "source '%s' is still %s", status->name,
                        bsk_source_state_name(status->state));
    if (!status->code) return BSK_OK;
    return bsk_fail(BSK_EFAILED, "source '%s' failed: %s", status->name, status->text);
}

static bsk_err await_end(bsk_coordinator *coordinator, const char *name, bool remove,
                         int64_t timeout_ms, bsk_source_status *out) {
    bsk_table *sources = &coordinator->sources;
    bsk_source *source = BSK_TABLE_FIND(sources, bsk_text(name), bsk_source);
    if (!source) return bsk_fail(BSK_ENOTFOUND, "no source is named '%s'", name ? name : "");
    if (remove) stop(coordinator, source);
    source->refs++; /* another thread may remove it meanwhile */
    bsk_wait wait = {.rt = coordinator->rt, .timeout_ms = timeout_ms};
    while (!has_ended(source) && bsk_cond_wait(&coordinator->lock, &wait)) continue;
    bsk_err err = out ? BSK_WRITE_SIZED(out, &source->status) : BSK_OK;
    bool listed = bsk_table_find(sources, source->entry.key) == &source->entry;
    if (!err && remove && listed && has_ended(source)) {
        bsk_table_remove(sources, bsk_allocator_of(coordinator->rt), &source->entry);
        source->refs--;
    }
    if (!err) err = result_of(source);
    bsk_source_unref(source);
    return err;
}

static bsk_err lock_and_await(bsk_coordinator *coordinator, const char *name, bool remove,
                              int64_t timeout_ms, bsk_source_status *out) {
    bsk_err err = bsk_may_call(coordinator->rt, timeout_ms);
    if (err) return err;
    bsk_cond_acquire(&coordinator->lock);
    err = await_end(coordinator, name, remove, timeout_ms, out);
    bsk_cond_release(&coordinator->lock);
    return err;
}

bsk_err bsk_source_wait(bsk_coordinator *coordinator, const char *name, int64_t timeout_ms,
                        bsk_source_status *out) {
    return lock_and_await(coordinator, name, false, timeout_ms, out);
}

bsk_err bsk_source_remove(bsk_coordinator *coordinator, const char *name, int64_t timeout_ms,
                          bsk_source_status *out) {
    return lock_and_await(coordinator, name, true, timeout_ms, out);
}

bsk_err bsk_list_sources(bsk_coordinator *coordinator,
                         void (*visit)(void *user, const bsk_source_status *status), void *user) {
    if (bsk_is_inherited(coordinator->rt)) return bsk_check_not_inherited(coordinator->rt);
    const bsk_allocator *mem = bsk_allocator_of(coordinator->rt);
    size_t count = 0;
    bsk_cond_acquire(&coordinator->lock);
    bsk_source_status *all = bsk_alloc(mem, BSK_MAX(coordinator->sources.count, 1) * sizeof *all);
    BSK_FOR_EACH (bsk_source, source, &coordinator->sources.entries, entry.order)
        if (all) all[count++] = source->status;
    bsk_cond_release(&coordinator->lock);
    if (!all) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) visit(user, &all[i]);
    bsk_free(mem, all);
    return BSK_OK;
}

bsk_err bsk_coordinator_close(bsk_coordinator *coordinator, int64_t timeout_ms) {
    if (!coordinator || bsk_is_inherited(coordinator->rt)) return BSK_OK;
    bsk_err err = bsk_may_block(timeout_ms);
    if (err) return err;
    bsk_wait wait = {.rt = coordinator->rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&coordinator->lock);
    coordinator->closing = true;
    BSK_FOR_EACH (bsk_source, source, &coordinator->sources.entries, entry.order)
        stop(coordinator, source);
    while (coordinator->running.first && bsk_cond_wait(&coordinator->lock, &wait)) continue;
    if (coordinator->running.first) {
        err = result_of(BSK_OWNER(coordinator->running.first, bsk_source, item));
    } else {
        BSK_FOR_EACH (bsk_source, source, &coordinator->sources.entries, entry.order) {
            bsk_table_remove(&coordinator->sources, bsk_allocator_of(coordinator->rt),
                             &source->entry);
            bsk_source_unref(source);
        }
    }
    bsk_cond_release(&coordinator->lock);
    if (!err) stop_and_unref(coordinator);
    return err;
}
