/* The life of a shared proxy: it is made for its first handle, and closed when its last leaves. */
#include "space/proxy.h"
#include "space/snapshot.h"

BSK_MESSAGE(bsk_proxy_joined);

void bsk_shared_proxy_unref(bsk_shared_proxy *shared) {
    if (!shared || !bsk_refs_drop(&shared->refs)) return;
    bsk_snapshot_unref(shared->snapshot);
    bsk_bus_cache_unref(shared->cache, bsk_allocator_of(shared->rt));
    bsk_free(bsk_allocator_of(shared->rt), shared);
}

static void lock_both(bsk_shared_proxy *shared) {
    pthread_mutex_lock(&shared->cache->lock);
    bsk_cond_acquire(&shared->lock);
}

static void unlock_both(bsk_shared_proxy *shared) {
    bsk_cond_release(&shared->lock);
    pthread_mutex_unlock(&shared->cache->lock);
}

/* These five need both locks, and a reference besides the cache's. */

static void unlist(bsk_shared_proxy *shared) {
    if (!shared->listed) return;
    shared->listed = false;
    bsk_table_remove(&shared->cache->entries, bsk_allocator_of(shared->rt), &shared->entry);
    bsk_refs_drop(&shared->refs);
}

static void close_if_unused(bsk_shared_proxy *shared) {
    if (shared->handles.first) return;
    unlist(shared);
    if (shared->follower.node) bsk_stop(shared->rt, shared->follower);
    bsk_app_close(shared->spaces.app);
    shared->spaces.app = NULL;
}

static void remove_handle(bsk_shared_proxy *shared, bsk_proxy *handle) {
    bsk_list_remove(&shared->handles, &handle->item);
    int64_t shortest_ms = INT32_MAX;
    BSK_FOR_EACH (bsk_proxy, each, &shared->handles, item) {
        shortest_ms = BSK_MIN(shortest_ms, each->silence_ms);
        if (shortest_ms == shared->silence_ms) break;
    }
    shared->silence_ms = shortest_ms;
    close_if_unused(shared);
}

static bsk_err add_handle(bsk_shared_proxy *shared, int64_t silence_ms, bsk_proxy *handle) {
    *handle =
        (bsk_proxy){shared, silence_ms, .number = ++shared->joined,
                    .status = {.code = BSK_ETIMEOUT, .text = "it has not been read yet"}, .fd = -1};
    bsk_list_append(&shared->handles, &handle->item);
    shared->silence_ms = BSK_MIN(shared->silence_ms, silence_ms);
    bsk_err err = shared->follower.node
                      ? bsk_send(shared->rt, shared->follower,
                                 BSK_MSG(bsk_proxy_joined, &(bsk_proxy_joined){0}))
                      : bsk_follower_spawn(shared);
    if (err) remove_handle(shared, handle);
    return err;
}

static void end_reads(bsk_shared_proxy *shared) {
    if (!shared->kept) return;
    shared->kept = false;
    remove_handle(shared, &shared->for_reads);
}

/* Needs the cache's lock. */
static bsk_err add_to_cache(bsk_spaces *spaces, const char *space, bsk_shared_proxy **out) {
    const bsk_allocator *mem = bsk_allocator_of(spaces->rt);
    bsk_shared_proxy *shared = bsk_alloc(mem, sizeof *shared);
    if (!shared) return bsk_no_memory();
    *shared = (bsk_shared_proxy){.refs = 1,
                                 .rt = spaces->rt,
                                 .cache = spaces->proxies,
                                 .listed = true,
                                 .spaces.rt = spaces->rt,
                                 .snapshot = &bsk_empty_snapshot,
                                 .silence_ms = INT32_MAX};
    bsk_refs_take(&shared->cache->refs);
    bsk_cond_lock_init(&shared->lock);
    bsk_put(shared->space, bsk_text(space));
    bsk_err err = bsk_app_connect(spaces->bus, BSK_SPACES_APP, &shared->spaces.app);
    if (err) {
        bsk_shared_proxy_unref(shared);
        return err;
    }
    bsk_table_add(&shared->cache->entries, mem, &shared->entry, bsk_text(shared->space));
    *out = shared;
    return BSK_OK;
}

/* Gives a reference to the Space's shared proxy, with both locks held; or NULL, with neither. */
static bsk_err find_and_lock(bsk_spaces *spaces, const char *space, bsk_shared_proxy **out) {
    *out = NULL;
    bsk_err err = bsk_check_name("Space's name", bsk_text(space));
    if (err) return err;
    pthread_mutex_lock(&spaces->proxies->lock);
    *out = BSK_TABLE_FIND(&spaces->proxies->entries, bsk_text(space), bsk_shared_proxy);
    if (!*out) err = add_to_cache(spaces, space, out);
    if (!*out) {
        pthread_mutex_unlock(&spaces->proxies->lock);
        return err;
    }
    bsk_refs_take(&(*out)->refs);
    bsk_cond_acquire(&(*out)->lock);
    return BSK_OK;
}

bsk_err bsk_proxy_join(bsk_spaces *spaces, const char *space, int64_t silence_ms,
                       bsk_proxy *handle) {
    bsk_shared_proxy *shared;
    bsk_err err = find_and_lock(spaces, space, &shared);
    if (!shared) return err;
    err = add_handle(shared, silence_ms, handle);
    unlock_both(shared);
    if (err) bsk_shared_proxy_unref(shared);
    return err;
}

void bsk_proxy_leave(bsk_proxy *handle) {
    bsk_shared_proxy *shared = handle->shared;
    lock_both(shared);
    remove_handle(shared, handle);
    unlock_both(shared);
    bsk_shared_proxy_unref(shared);
}

bsk_err bsk_cached_reads_keep(bsk_spaces *spaces, const char *space, bsk_shared_proxy **out) {
    *out = NULL;
    bsk_shared_proxy *shared;
    bsk_err err = find_and_lock(spaces, space, &shared);
    if (!shared) return err;
    if (!shared->kept) err = add_handle(shared, BSK_DEFAULT_SILENCE_MS, &shared->for_reads);
    shared->kept = !err;
    shared->read_ms = bsk_now_ms(spaces->rt);
    unlock_both(shared);
    if (err) bsk_shared_proxy_unref(shared);
    else *out = shared;
    return err;
}

void bsk_cached_reads_expire(bsk_shared_proxy *shared, int64_t before_ms) {
    lock_both(shared);
    if (shared->read_ms < before_ms) end_reads(shared);
    unlock_both(shared);
}

void bsk_shared_proxy_unlist(bsk_shared_proxy *shared) {
    lock_both(shared);
    unlist(shared);
    end_reads(shared);
    unlock_both(shared);
}

void bsk_proxy_cache_open(bsk_spaces *spaces) {
    bsk_bus_cache *cache = spaces->proxies = spaces->bus->cache;
    bsk_refs_take(&cache->refs);
    pthread_mutex_lock(&cache->lock);
    cache->users++;
    pthread_mutex_unlock(&cache->lock);
}

void bsk_proxy_cache_close(bsk_spaces *spaces) {
    bsk_bus_cache *cache = spaces->proxies;
    pthread_mutex_lock(&cache->lock);
    cache->users--;
    BSK_FOR_EACH (bsk_shared_proxy, each, &cache->entries.entries, entry.order) {
        if (cache->users) break;
        bsk_refs_take(&each->refs);
        bsk_cond_acquire(&each->lock);
        end_reads(each);
        bsk_cond_release(&each->lock);
        bsk_shared_proxy_unref(each);
    }
    pthread_mutex_unlock(&cache->lock);
    bsk_bus_cache_unref(cache, bsk_allocator_of(spaces->rt));
}
