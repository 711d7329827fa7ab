#include "bus/server/stream/waits.h"

#include "busker/v1/store.pb-c.h"

/* A survey must stay quick however many rows a group has. */
enum { MOST_ROWS_READ = 1024 };

void bsk_group_each_held(const bsk_group *group,
                         void (*visit)(void *user, const bsk_span *span, bsk_pid holder),
                         void *user) {
    BSK_FOR_EACH (bsk_tracked_consumer, consumer, &group->tracker.consumers, item)
        BSK_FOR_EACH (bsk_span, span, &consumer->spans, item)
            if (!span->overdue) visit(user, span, consumer->base.session.client);
    BSK_FOR_EACH (bsk_absent_consumer, absent, &group->tracker.absent, item)
        BSK_FOR_EACH (bsk_span, span, &absent->spans, item)
            if (!span->overdue) visit(user, span, BSK_NO_PID);
}

typedef struct {
    const bsk_retry_queue *retries;
    uint64_t held;
    uint64_t held_retries; /* of those, with a row that counts as a retry */
} held_count;

static void count_held(void *user, const bsk_span *span, bsk_pid holder) {
    (void)holder;
    held_count *sum = user;
    sum->held += span->slice.count;
    for (uint32_t i = 0; span->slice.batch && sum->retries->count && i < span->slice.count; i++) {
        const bsk_retry *row = bsk_retry_of(sum->retries, bsk_message_id(span) + i);
        sum->held_retries += row && row->state == BSK_RETRY_LOADED && !row->next_for_key;
    }
}

static held_count held_in(const bsk_group *group) {
    held_count sum = {.retries = &group->retries};
    bsk_group_each_held(group, count_held, &sum);
    return sum;
}

uint64_t bsk_group_retrying(const bsk_group *group) {
    const bsk_retry_queue *retries = &group->retries;
    uint64_t others = retries->next_for_key + held_in(group).held_retries;
    BSK_FOR_EACH (bsk_row_lookup, lookup, &retries->lookups, item)
        others += lookup->settled && !lookup->settled->next_for_key;
    return retries->count - BSK_MIN(others, retries->count);
}

static Busker__V1__Waits *new_waits(bsk_stats_reply *reply) {
    Busker__V1__Waits *waits = bsk_arena_alloc(&reply->arena, sizeof *waits);
    reply->incomplete |= !waits;
    if (waits) busker__v1__waits__init(waits);
    return waits;
}

static ProtobufCBinaryData keep_key(bsk_stats_reply *reply, const bsk_batch *batch,
                                    uint32_t index) {
    char line[BSK_NAME_MAX + 1];
    bsk_copy_line(line, sizeof line, bsk_meta_key(bsk_batch_meta(batch, index)));
    return bsk_stats_reply_keep(reply, bsk_text(line));
}

static int64_t first_due_in(const bsk_group *group, const bsk_list *spans, int64_t due_ns) {
    BSK_FOR_EACH (bsk_span, span, spans, item) {
        const bsk_retry *row = bsk_retry_of(&group->retries, bsk_message_id(span));
        if (row && !row->next_for_key)
            return BSK_MIN(due_ns, bsk_retry_due_ns(row->place, group->retries.round,
                                                    bsk_group_wall_ms(group)));
    }
    return due_ns;
}

/* 0 if only the store can tell. */
static int64_t next_retry_in_memory(const bsk_group *group) {
    const bsk_retry_queue *retries = &group->retries;
    int64_t now_ms = bsk_group_wall_ms(group);
    int64_t due_ns = bsk_retry_due_ns(retries->next, retries->round, now_ms);
    if (!retries->next.due_ms && due_ns != BSK_NEVER) return 0; /* no row has been read yet */
    BSK_FOR_EACH (bsk_retry, row, &retries->unloading, unloading)
        if (row->state == BSK_RETRY_WAITING && !row->next_for_key)
            due_ns = BSK_MIN(due_ns, bsk_retry_due_ns(row->place, retries->round, now_ms));
    due_ns = first_due_in(group, &retries->due, due_ns);
    due_ns = first_due_in(group, &group->ready, due_ns);
    return first_due_in(group, &group->tracker.redeliveries, due_ns);
}

typedef struct {
    const bsk_span *first;
    uint64_t count;
} longest_list;

static void keep_longest(void *user, const bsk_list *blocked) {
    longest_list *longest = user;
    uint64_t count = bsk_spans_count(blocked);
    if (count > longest->count)
        *longest = (longest_list){BSK_OWNER(blocked->first, bsk_span, item), count};
}

void bsk_group_note_waits(const bsk_group *group, bsk_stats_reply *reply,
                          bsk_group_stats_row *out) {
    held_count held = held_in(group);
    out->held = held.held;
    Busker__V1__Waits *waits = out->in_memory = new_waits(reply);
    if (!waits) return;
    waits->retrying = bsk_group_retrying(group);
    /* The store's first row is the next retry, unless a consumer holds that row's message. */
    if (held.held_retries) waits->next_retry_ns = next_retry_in_memory(group);
    waits->blocked = group->order.in_memory + group->order.stored;
    longest_list longest = {0};
    bsk_key_order_each_blocked(&group->order, keep_longest, &longest);
    if (!longest.first) return;
    waits->key = keep_key(reply, longest.first->slice.batch, longest.first->slice.first);
    waits->blocked_by_key = longest.count;
}

/* Leaves *due_ns alone if the `most` rows from that place on are all only next for their keys. */
static bsk_err find_retry(const bsk_read_env *env, const Busker__V1__GroupRow *group,
                          bsk_retry_place from, int64_t now_ms, int64_t *due_ns) {
    bsk_retry_rows rows = {.prefix = bsk_pending_prefix(env->log, group->generation)};
    bsk_err err = bsk_retry_rows_by_time(env, &rows, &from, (bsk_retry_place){.round = UINT32_MAX},
                                         BSK_MIN(group->next_for_key + 1, MOST_ROWS_READ));
    for (size_t i = 0; !*due_ns && i < bsk_retry_rows_count(&rows); i++) {
        const bsk_stored_retry *row = bsk_retry_rows_at(&rows, i);
        if (!row->next_for_key) *due_ns = bsk_retry_due_ns(row->place, group->retry_round, now_ms);
    }
    bsk_retry_rows_free(&rows, env->mem);
    return err;
}

/* Rows that are only next for their keys are always due, so none lies in the future. */
static bsk_err read_next_retry(const bsk_read_env *env, const Busker__V1__GroupRow *group,
                               int64_t now_ms, int64_t *due_ns) {
    bsk_err err = find_retry(env, group, (bsk_retry_place){0}, now_ms, due_ns);
    if (!err && !*due_ns)
        err = find_retry(env, group, (bsk_retry_place){group->retry_round, now_ms + 1, 0}, now_ms,
                         due_ns);
    *due_ns = BSK_OR(*due_ns, now_ms * BSK_MS_NS);
    return err;
}

typedef struct {
    struct {
        uint64_t hash, first_id, count;
    } current, most;
} key_counts;

static bsk_err count_by_key(void *user, bsk_bytes name, const void *row) {
    key_counts *keys = user;
    const Busker__V1__BlockedRow *list = row;
    if (!list->n_ids) return BSK_EBADMSG;
    if (keys->current.hash != bsk_pending_number(name, 0)) {
        keys->current.hash = bsk_pending_number(name, 0);
        keys->current.first_id = list->ids[0];
        keys->current.count = 0;
    }
    keys->current.count += list->n_ids;
    if (keys->current.count > keys->most.count) keys->most = keys->current;
    return BSK_OK;
}

/* Only a key's hash is stored, so its text comes from one of its messages. */
static bsk_err read_blocking_key(const bsk_read_env *env, const Busker__V1__GroupRow *row,
                                 bsk_stats_reply *reply, bsk_group_stats_row *out) {
    bsk_retry_rows rows = {.prefix = bsk_pending_prefix(env->log, row->generation),
                           .dead_identity = row->dead_identity,
                           .redrive_round = row->redrive_round};
    bsk_dead_letter_address(env->log, bsk_from_proto(out->name), rows.dead_address);
    bsk_pending_key within = bsk_pending_key_of(&rows.prefix, BSK_ROW_BLOCKED, 0, NULL);
    key_counts keys = {0};
    bsk_err err = bsk_pending_scan(env, &within, NULL,
                                   (bsk_table_scan){.type = &busker__v1__blocked_row__descriptor,
                                                    .limit = MOST_ROWS_READ,
                                                    .read = count_by_key,
                                                    .user = &keys});
    if (err || !keys.most.count) return err;
    bsk_stored_retry first = {.place.id = keys.most.first_id};
    err = bsk_buffer_append(&rows.found, env->mem, BSK_KEY(first));
    if (!err) err = bsk_retry_rows_read_messages(env, &rows, SIZE_MAX, &(size_t){0});
    if (!err && bsk_retry_rows_at(&rows, 0)->message) {
        out->in_store->key = keep_key(reply, bsk_retry_rows_at(&rows, 0)->message, 0);
        out->in_store->blocked_by_key = keys.most.count;
    }
    bsk_retry_rows_free(&rows, env->mem);
    return err;
}

/* A damaged row or record must not hide every other channel's figures. */
bsk_err bsk_stored_group_note_waits(const bsk_read_env *env, const Busker__V1__GroupRow *row,
                                    int64_t now_ms, bsk_stats_reply *reply,
                                    bsk_group_stats_row *out) {
    if (!row->retry_rows && !row->blocked) return BSK_OK;
    Busker__V1__Waits *waits = out->in_store = new_waits(reply);
    if (!waits) return bsk_no_memory();
    waits->retrying = row->retry_rows - BSK_MIN(row->next_for_key, row->retry_rows);
    waits->blocked = row->blocked;
    bsk_err err =
        waits->retrying ? read_next_retry(env, row, now_ms, &waits->next_retry_ns) : BSK_OK;
    if (!err && waits->blocked) err = read_blocking_key(env, row, reply, out);
    return err == BSK_EDAMAGED ? BSK_OK : err;
}
