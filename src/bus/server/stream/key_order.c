#include "bus/server/stream/group.h"

#include "busker/v1/store.pb-c.h"
#include <stdlib.h>
#include <xxhash.h>

typedef struct bsk_taken_key {
    bsk_entry entry;
    uint64_t hash;
    uint64_t holder;  /* the id of its oldest unsettled message */
    bsk_list blocked; /* spans of one message */
    size_t weight;    /* of those */
    bsk_item unparked;
    uint64_t write; /* if it is in that list: it is freed when this is stored */
} taken_key;

typedef struct {
    uint64_t hash, serial, id;
} blocked_id;

/* 0 for a message with no key. */
static uint64_t hash_at(bsk_slice slice, uint32_t position) {
    bsk_bytes key = bsk_meta_key(bsk_batch_meta(slice.batch, slice.first + position));
    return key.size ? XXH3_64bits(key.data, key.size) | 1 : 0;
}

static taken_key *find_taken(const bsk_key_order *order, uint64_t hash) {
    return BSK_TABLE_FIND(&order->taken, BSK_KEY(hash), taken_key);
}

static taken_key *add_taken(bsk_key_order *order, bsk_channel *channel, uint64_t hash,
                            uint64_t holder) {
    taken_key *key = bsk_channel_alloc(channel, sizeof *key);
    if (!key) return NULL;
    *key = (taken_key){.hash = hash, .holder = holder};
    bsk_table_add(&order->taken, channel->mem, &key->entry, BSK_KEY(key->hash));
    return key;
}

static void free_taken(bsk_key_order *order, bsk_channel *channel, taken_key *key) {
    if (order->most_wanted == key) order->most_wanted = NULL;
    bsk_table_remove(&order->taken, channel->mem, &key->entry);
    bsk_spans_free(channel, &key->blocked);
    bsk_free(channel->mem, key);
}

/* Frees the span. */
static void store_blocked(bsk_group *group, bsk_parked_key *key, bsk_span *span) {
    bsk_key_order *order = &group->order;
    bsk_channel *channel = bsk_group_channel(group);
    bsk_range ids = {bsk_message_id(span), bsk_message_id(span) + span->slice.count};
    order->lowest_stored = order->stored ? BSK_MIN(order->lowest_stored, ids.first) : ids.first;
    for (uint64_t id = ids.first; id < ids.end; id++) {
        blocked_id added = {key->hash, order->serial++, id};
        bsk_channel_ok(channel, bsk_buffer_append(&order->unwritten, channel->mem, BSK_KEY(added)));
    }
    order->stored += span->slice.count;
    group->redriven_waiting += span->origin != 0;
    key->last_write = bsk_next_write(&group->writes);
    bsk_group_mark_done(group, ids);
    bsk_span_free(channel, span);
}

static bsk_span *next_blocked(bsk_key_order *order, taken_key *key) {
    bsk_span *span = BSK_OWNER(key->blocked.first, bsk_span, item);
    if (!span) return NULL;
    bsk_list_remove(&key->blocked, &span->item);
    key->weight -= bsk_span_detached_weight(span);
    order->weight -= bsk_span_detached_weight(span);
    order->in_memory--;
    return span;
}

static void park(bsk_group *group, taken_key *taken) {
    bsk_channel *channel = bsk_group_channel(group);
    bsk_parked_key *parked = bsk_parked_add(&group->order.parked, channel->mem, taken->hash);
    if (!bsk_channel_ok(channel, parked ? BSK_OK : bsk_no_memory())) return;
    for (bsk_span *span; (span = next_blocked(&group->order, taken));)
        store_blocked(group, parked, span);
    free_taken(&group->order, channel, taken);
}

uint64_t bsk_key_order_park(bsk_group *group, const bsk_span *span) {
    uint64_t hash = group->order.taken.count ? hash_at(span->slice, 0) : 0;
    taken_key *taken = hash ? find_taken(&group->order, hash) : NULL;
    if (!taken || taken->holder != bsk_message_id(span)) return 0;
    park(group, taken);
    return hash;
}

/* How many messages from the front have free keys. */
static uint32_t take_keys(bsk_group *group, uint64_t first_id, bsk_slice slice) {
    bsk_key_order *order = &group->order;
    bsk_channel *channel = bsk_group_channel(group);
    for (uint32_t i = 0; i < slice.count; i++) {
        uint64_t hash = hash_at(slice, i);
        if (!hash) continue;
        if (find_taken(order, hash) || bsk_parked_find(&order->parked, hash)) return i;
        if (!add_taken(order, channel, hash, first_id + i)) return i;
    }
    return slice.count;
}

/* Sets aside the cursor's first messages, whose key is not free. False if that must wait. */
static bool block(bsk_group *group, bsk_slice slice) {
    bsk_key_order *order = &group->order;
    bsk_channel *channel = bsk_group_channel(group);
    uint64_t hash = hash_at(slice, 0);
    taken_key *taken = find_taken(order, hash);
    if (taken && order->weight >= channel->config.max_unsettled / 4) {
        if (order->most_wanted) taken = order->most_wanted;
        /* A settled message can have no row. Its key moves on as soon as its ack is stored. */
        if (bsk_group_is_done(group, taken->holder)) return false;
        bsk_retries_add_head(group, taken->holder, taken->hash, true);
        park(group, taken);
        return true;
    }
    uint32_t count = 1;
    while (!taken && count < slice.count && hash_at(slice, count) == hash) count++;
    bsk_span *span = bsk_cursor_take(&group->cursor, (bsk_portion){count, SIZE_MAX});
    if (!span) return false;
    if (!taken) {
        store_blocked(group, bsk_parked_find(&order->parked, hash), span);
        return true;
    }
    size_t weight = bsk_span_detach(channel, span);
    order->weight += weight;
    taken->weight += weight;
    if (!order->most_wanted || taken->weight > order->most_wanted->weight)
        order->most_wanted = taken;
    order->in_memory++;
    bsk_list_append(&taken->blocked, &span->item);
    return true;
}

bsk_span *bsk_key_order_take(bsk_group *group, bsk_portion portion) {
    bsk_cursor *cursor = &group->cursor;
    const bsk_channel *channel = bsk_group_channel(group);
    for (bsk_span *first;
         !channel->err && (first = BSK_OWNER(cursor->spans.first, bsk_span, item));) {
        bsk_slice most = bsk_subslice(first->slice, 0, BSK_MIN(first->slice.count, portion.count));
        most.count = bsk_slice_fitting(most, portion.weight);
        uint32_t free_count = take_keys(group, bsk_message_id(first), most);
        if (free_count) return bsk_cursor_take(cursor, (bsk_portion){free_count, SIZE_MAX});
        if (channel->err || !block(group, first->slice)) break;
    }
    return NULL;
}

void bsk_key_order_each_blocked(const bsk_key_order *order,
                                void (*visit)(void *user, const bsk_list *spans), void *user) {
    if (!order->in_memory) return;
    BSK_FOR_EACH (taken_key, key, &order->taken.entries, entry.order) visit(user, &key->blocked);
}

void bsk_key_order_settle(bsk_group *group, bsk_span *span) {
    bsk_list_append(&group->order.settled, &span->item);
}

static void release(bsk_group *group, taken_key *key) {
    bsk_span *next = next_blocked(&group->order, key);
    if (next) {
        key->holder = bsk_message_id(next);
        bsk_list_append(&group->ready, &next->item);
    } else {
        free_taken(&group->order, bsk_group_channel(group), key);
    }
}

void bsk_key_order_stored(bsk_group *group) {
    bsk_key_order *order = &group->order;
    BSK_FOR_EACH (bsk_span, span, &order->settled_writing, item) {
        for (uint32_t i = 0; order->taken.count && i < span->slice.count; i++) {
            taken_key *key = find_taken(order, hash_at(span->slice, i));
            if (key && key->holder == bsk_message_id(span) + i) release(group, key);
        }
    }
    bsk_spans_free(bsk_group_channel(group), &order->settled_writing);
    BSK_FOR_EACH (taken_key, key, &order->unparked, unparked) {
        if (key->write > group->writes.stored) break;
        bsk_list_remove(&order->unparked, &key->unparked);
        release(group, key);
    }
}

/* Until the row's erasure is stored the key stays taken, by an id that no message has. */
void bsk_key_order_unpark(bsk_group *group, uint64_t key_hash) {
    bsk_key_order *order = &group->order;
    bsk_channel *channel = bsk_group_channel(group);
    bsk_parked_key *parked = bsk_parked_find(&order->parked, key_hash);
    if (!parked) return;
    bsk_channel_ok(channel, bsk_parked_remove(&order->parked, channel->mem, parked));
    taken_key *key = add_taken(order, channel, key_hash, UINT64_MAX);
    if (!key) return;
    key->write = bsk_next_write(&group->writes);
    bsk_list_append(&order->unparked, &key->unparked);
}

uint64_t bsk_key_order_last_write(const bsk_group *group, uint64_t key_hash) {
    const bsk_parked_key *key = bsk_parked_find(&group->order.parked, key_hash);
    return key ? key->last_write : 0;
}

/* With no ids, erases the row. */
static void write_blocked(bsk_group *group, uint64_t hash, uint64_t serial, const uint64_t *ids,
                          size_t count) {
    Busker__V1__BlockedRow row = BUSKER__V1__BLOCKED_ROW__INIT;
    row.ids = (uint64_t *)ids;
    row.n_ids = count;
    bsk_pending_key key =
        bsk_pending_key_of(&group->prefix, BSK_ROW_BLOCKED, 2, (uint64_t[]){hash, serial});
    bsk_group_set_pending(group, &key, count ? &row.base : NULL);
}

/* The promoted message is read only after this write, so its own ack finds the row as changed. */
void bsk_key_order_promote(bsk_group *group, const bsk_blocked_row *row) {
    write_blocked(group, row->key_hash, row->serial, row->ids + 1, row->count - 1);
    group->order.stored--;
    group->redriven_waiting -= (row->ids[0] & BSK_REDRIVEN) != 0;
    bsk_retries_add_head(group, row->ids[0], row->key_hash, false);
}

static int by_key_then_serial(const void *left, const void *right) {
    const blocked_id *a = left, *b = right;
    if (a->hash != b->hash) return a->hash < b->hash ? -1 : 1;
    return a->serial < b->serial ? -1 : a->serial > b->serial;
}

void bsk_key_order_write(bsk_group *group) {
    bsk_key_order *order = &group->order;
    BSK_FOR_EACH (bsk_span, span, &order->settled, item) {
        bsk_list_remove(&order->settled, &span->item);
        bsk_list_append(&order->settled_writing, &span->item);
    }
    blocked_id *all = (void *)order->unwritten.data;
    size_t total = order->unwritten.size / sizeof *all;
    if (total) qsort(all, total, sizeof *all, by_key_then_serial);
    for (size_t at = 0, count; at < total; at += count) {
        uint64_t ids[BSK_IDS_PER_ROW];
        for (count = 0; count < BSK_IDS_PER_ROW && at + count < total; count++) {
            if (all[at + count].hash != all[at].hash) break;
            ids[count] = all[at + count].id;
        }
        write_blocked(group, all[at].hash, all[at].serial, ids, count);
    }
    bsk_channel *channel = bsk_group_channel(group);
    bsk_buffer_free(&order->unwritten, channel->mem);
    bsk_channel_ok(channel,
                   bsk_parked_write(&order->parked, channel->mem, &group->writes, &group->prefix));
}

void bsk_key_order_free_taken(bsk_key_order *order, bsk_channel *channel) {
    BSK_FOR_EACH (taken_key, key, &order->taken.entries, entry.order)
        free_taken(order, channel, key);
    bsk_spans_free(channel, &order->settled);
    bsk_spans_free(channel, &order->settled_writing);
    order->unparked = (bsk_list){0};
    order->in_memory = order->weight = 0;
}

void bsk_key_order_free(bsk_key_order *order, bsk_channel *channel) {
    bsk_key_order_free_taken(order, channel);
    bsk_parked_free(&order->parked, channel->mem);
    bsk_buffer_free(&order->unwritten, channel->mem);
    *order = (bsk_key_order){0};
}
