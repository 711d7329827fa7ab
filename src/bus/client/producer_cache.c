/* A producer is closed only once all its messages have outcomes, so the next producer for that
 * address cannot overtake them. The cache keeps the count of what it lost until a flush reports it.
 * The cache's lock is taken before a producer's, and is never held during a wait. */
#include "bus/client/producer_cache.h"

#include "base/table.h"
#include "bus/client/producer.h"
#include <busker/client.h>

enum { MAX_PRODUCERS = 256, WINDOW_BYTES = 1 << 20 };
enum { LONGEST_PAUSE_MS = 16, LOG_EVERY_MS = 10000 };

/* How long closing waits for a job's outcome: while a queue has a consumer, and while none has. */
enum { JOBS_MS = 30000, JOBS_ALONE_MS = 5000 };

typedef struct {
    bsk_entry entry;
    bsk_producer *producer;
    unsigned users; /* calls under way */
    bool removed;   /* from the table; its last user closes it */
} cached;

struct bsk_producer_cache {
    pthread_mutex_t lock;
    bsk_runtime *rt;
    bsk_table table;   /* by address, least recently used first */
    bsk_losses losses; /* of evicted producers, and not yet reported */
    int64_t quiet_until_ms;
};

bsk_producer_cache *bsk_producer_cache_new(bsk_runtime *rt) {
    bsk_producer_cache *cache = bsk_zalloc(bsk_allocator_of(rt), sizeof *cache);
    if (!cache) return NULL;
    cache->rt = rt;
    bsk_mutex_init(&cache->lock);
    return cache;
}

static bool is_idle(const cached *slot) {
    if (slot->users) return false;
    bsk_handle_lock(&slot->producer->core);
    bool idle = !bsk_producer_is_pending(slot->producer, UINT64_MAX);
    bsk_handle_unlock(&slot->producer->core);
    return idle;
}

static bool is_refused(const cached *slot) {
    bsk_handle_lock(&slot->producer->core);
    bool refused = slot->producer->core.refusal.code;
    bsk_handle_unlock(&slot->producer->core);
    return refused;
}

/* A program that never flushes would otherwise hear nothing of these until it closes the bus. */
static void log_losses(bsk_producer_cache *cache, bsk_producer *p) {
    int64_t now_ms = bsk_now_ms(cache->rt);
    bsk_handle_lock(&p->core);
    if (p->core.loss_unlogged && now_ms >= cache->quiet_until_ms) {
        bsk_handle_log_losses(&p->core);
        cache->quiet_until_ms = now_ms + LOG_EVERY_MS;
    }
    bsk_handle_unlock(&p->core);
}

static void close_if_unused(bsk_producer_cache *cache, cached *slot) {
    if (!slot->removed || slot->users) return;
    bsk_producer_close(slot->producer);
    bsk_free(bsk_allocator_of(cache->rt), slot);
}

static void remove_slot(bsk_producer_cache *cache, cached *slot) {
    bsk_table_remove(&cache->table, bsk_allocator_of(cache->rt), &slot->entry);
    slot->removed = true;
    close_if_unused(cache, slot);
}

static void evict(bsk_producer_cache *cache, cached *slot) {
    log_losses(cache, slot->producer);
    bsk_producer_take_losses(slot->producer, &cache->losses);
    remove_slot(cache, slot);
}

static bool make_room(bsk_producer_cache *cache) {
    if (cache->table.count < MAX_PRODUCERS) return true;
    BSK_FOR_EACH (cached, slot, &cache->table.entries, entry.order) {
        if (!is_idle(slot)) continue;
        evict(cache, slot);
        return true;
    }
    return false;
}

static bsk_err open_slot(bsk_bus *bus, const char *address, cached **out) {
    bsk_producer_cache *cache = bus->producers;
    const bsk_allocator *mem = bsk_allocator_of(cache->rt);
    cached *slot = bsk_zalloc(mem, sizeof *slot);
    if (!slot) return bsk_no_memory();
    bsk_producer_options options = {
        .size = sizeof options, .window_bytes = WINDOW_BYTES, .counts_only = true};
    bsk_err err = bsk_producer_open(bus, address, &options, 0, &slot->producer);
    if (err) {
        bsk_free(mem, slot);
        return err;
    }
    bsk_table_add(&cache->table, mem, &slot->entry, bsk_text(slot->producer->core.address));
    *out = slot;
    return BSK_OK;
}

/* Leaves *out NULL if there is no room. */
static bsk_err try_acquire(bsk_bus *bus, const char *address, cached **out) {
    bsk_producer_cache *cache = bus->producers;
    bsk_err err = BSK_OK;
    pthread_mutex_lock(&cache->lock);
    cached *slot = BSK_TABLE_FIND(&cache->table, bsk_text(address), cached);
    if (slot && is_refused(slot)) { /* its messages have ended, and the cause may have passed */
        evict(cache, slot);
        slot = NULL;
    }
    if (!slot) err = bsk_address_check(address, false, NULL);
    if (!slot && !err && make_room(cache)) err = open_slot(bus, address, &slot);
    if (slot) {
        slot->users++;
        bsk_list_remove(&cache->table.entries, &slot->entry.order);
        bsk_list_append(&cache->table.entries, &slot->entry.order);
    }
    pthread_mutex_unlock(&cache->lock);
    *out = slot;
    return err;
}

/* Takes the time that it waited off *timeout_ms. It polls, so that producers need not tell the
 * cache of each outcome. */
static bsk_err acquire(bsk_bus *bus, const char *address, int64_t *timeout_ms, cached **out) {
    bsk_err err = bsk_may_call(bus->rt, *timeout_ms);
    if (!err) err = try_acquire(bus, address, out);
    if (err || *out) return err;
    int64_t now_ms = bsk_now_ms(bus->rt), deadline_ms = bsk_later(now_ms, *timeout_ms, 1);
    for (int64_t pause_ms = 1; now_ms < deadline_ms;
         pause_ms = BSK_MIN(2 * pause_ms, LONGEST_PAUSE_MS)) {
        bsk_sleep(bus->rt, BSK_MIN(pause_ms, deadline_ms - now_ms));
        now_ms = bsk_now_ms(bus->rt);
        if (deadline_ms != BSK_NEVER) *timeout_ms = BSK_MAX(deadline_ms - now_ms, 1);
        err = try_acquire(bus, address, out);
        if (err || *out) return err;
    }
    bsk_fail(BSK_EFULL, "%s: %d other addresses have messages with no outcome yet", address,
             MAX_PRODUCERS);
    return BSK_EFULL;
}

static void release(bsk_producer_cache *cache, cached *slot) {
    pthread_mutex_lock(&cache->lock);
    slot->users--;
    close_if_unused(cache, slot);
    pthread_mutex_unlock(&cache->lock);
}

static bsk_err check_not_a_call(const bsk_publish_options *options) {
    bsk_publish_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err || !given.call) return err;
    return bsk_fail(BSK_EINVAL, "the reply would be dropped: make a call with bsk_bus_call");
}

bsk_err bsk_bus_publish(bsk_bus *bus, const char *address, bsk_bytes payload,
                        const bsk_publish_options *options, int64_t timeout_ms) {
    if (timeout_ms <= 0)
        return bsk_fail(BSK_EINVAL, "an outcome takes time: give a timeout, or use bsk_bus_send");
    cached *slot;
    bsk_err err = check_not_a_call(options);
    if (!err) err = acquire(bus, address, &timeout_ms, &slot);
    if (err) return err;
    err = bsk_publish_and_wait(slot->producer, payload, options, timeout_ms);
    release(bus->producers, slot);
    return err;
}

bsk_err bsk_bus_send(bsk_bus *bus, const char *address, bsk_bytes payload,
                     const bsk_publish_options *options, int64_t timeout_ms) {
    cached *slot;
    bsk_err err = check_not_a_call(options);
    if (!err) err = acquire(bus, address, &timeout_ms, &slot);
    if (err) return err;
    err = bsk_publish(slot->producer, payload, options, timeout_ms);
    release(bus->producers, slot);
    return err;
}

bsk_err bsk_bus_call(bsk_bus *bus, const char *address, bsk_bytes payload,
                     const bsk_publish_options *options, int64_t timeout_ms, bsk_buf **reply) {
    if (reply) *reply = NULL;
    cached *slot;
    bsk_err err = acquire(bus, address, &timeout_ms, &slot);
    if (err) return err;
    err = bsk_call(slot->producer, payload, options, timeout_ms, reply);
    release(bus->producers, slot);
    return err;
}

void bsk_producer_cache_take_losses(bsk_producer_cache *cache, bsk_losses *out) {
    pthread_mutex_lock(&cache->lock);
    bsk_losses_merge(out, NULL, &cache->losses);
    cache->losses = (bsk_losses){0};
    pthread_mutex_unlock(&cache->lock);
}

typedef struct {
    uint64_t progress;
    bool pending, has_consumer;
} jobs_state;

static jobs_state look_at_jobs(bsk_producer_cache *cache) {
    jobs_state jobs = {0};
    BSK_FOR_EACH (cached, slot, &cache->table.entries, entry.order) {
        bsk_producer *p = slot->producer;
        if (p->core.kind != BSK_QUEUE) continue;
        bsk_handle_lock(&p->core);
        bool pending = bsk_producer_is_pending(p, UINT64_MAX);
        jobs.progress += p->core.progress;
        jobs.pending |= pending;
        jobs.has_consumer |= pending && p->core.connected && p->stats.consumers;
        bsk_handle_unlock(&p->core);
    }
    return jobs;
}

static void await_jobs(bsk_producer_cache *cache) {
    uint64_t progress = UINT64_MAX;
    int64_t since_ms = 0;
    for (jobs_state jobs; (jobs = look_at_jobs(cache)).pending; progress = jobs.progress) {
        int64_t now_ms = bsk_now_ms(cache->rt);
        if (jobs.progress != progress) since_ms = now_ms;
        if (now_ms - since_ms >= (jobs.has_consumer ? JOBS_MS : JOBS_ALONE_MS)) return;
        bsk_sleep(cache->rt, LONGEST_PAUSE_MS);
    }
}

void bsk_producer_cache_empty(bsk_bus *bus, bool may_block) {
    bsk_producer_cache *cache = bus->producers;
    if (may_block) await_jobs(cache);
    if (bsk_losses_error(&cache->losses)) {
        bsk_log(cache->rt, BSK_LOG_WARNING, "%s", bsk_detail());
        bsk_closing_add_losses(bus->closing, NULL, &cache->losses);
    }
    BSK_FOR_EACH (cached, slot, &cache->table.entries, entry.order) remove_slot(cache, slot);
}
