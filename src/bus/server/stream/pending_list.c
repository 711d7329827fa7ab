/* One page of a group's held, retrying or blocked messages. A page covers one part of the list (see
 * PendingPlace in bus.proto). The handler notes what it has in memory; a read adds what the store
 * has, with each message's key and last error; and the handler then builds the answer. */
#include "bus/server/stream/waits.h"

#include "busker/v1/store.pb-c.h"

enum { PAGE_MESSAGES = 256, PAGE_BYTES = 8 << 20 };

#define PART(name) BUSKER__V1__PENDING_PLACE__PART__##name

typedef Busker__V1__PendingPlace list_place;

typedef struct {
    list_place place;
    uint64_t id;
    uint32_t attempts;
    bool has_row;    /* though it was found in memory */
    bool is_omitted; /* its row stands for no retry that is yet to come */
    bsk_pid holder;
} entry;

typedef struct {
    bsk_pending_open *pending;
    const bsk_allocator *mem;
    uint64_t generation;
    list_place from;
    size_t most;
    /* Up to one more than `most`, so that the next page's place is known. */
    entry entries[PAGE_MESSAGES + 1];
    size_t count;
    bool is_full;
    bsk_retry_rows rows; /* in step with the entries */
    size_t listed;       /* how many of those have had their messages read */
} page_read;

/* Keeps the entries with the lowest ids, in order. False if this one and all higher ones are out.
 */
static bool add_in_order(page_read *read, entry added) {
    size_t at = read->count;
    while (at && read->entries[at - 1].id > added.id) at--;
    if (at > read->most) return false;
    if (at && read->entries[at - 1].id == added.id) return true;
    read->count = BSK_MIN(read->count + 1, read->most + 1);
    memmove(&read->entries[at + 1], &read->entries[at], (read->count - at - 1) * sizeof added);
    added.place = read->from;
    added.place.id = added.id;
    read->entries[at] = added;
    return true;
}

static void add_span(void *user, const bsk_span *span, bsk_pid holder) {
    page_read *read = user;
    uint64_t first = bsk_message_id(span), end = first + span->slice.count;
    for (uint64_t id = BSK_MAX(first, read->from.id); id < end; id++)
        if (!add_in_order(read, (entry){.id = id, .attempts = span->failures, .holder = holder}))
            return;
}

static void add_blocked_spans(void *user, const bsk_list *blocked) {
    BSK_FOR_EACH (bsk_span, span, blocked, item) add_span(user, span, BSK_NO_PID);
}

static bsk_err add_blocked_row(void *user, bsk_bytes name, const void *row) {
    page_read *read = user;
    const Busker__V1__BlockedRow *list = row;
    list_place place = read->from;
    place.key_hash = bsk_pending_number(name, 0);
    place.serial = bsk_pending_number(name, 1);
    if (place.key_hash != read->from.key_hash || place.serial != read->from.serial) place.index = 0;
    for (; place.index < list->n_ids && !read->is_full; place.index++) {
        read->entries[read->count++] = (entry){place, .id = list->ids[place.index]};
        read->is_full = read->count > read->most;
    }
    return BSK_OK;
}

static bsk_err find_blocked(const bsk_read_env *env, page_read *read) {
    const bsk_pending_key *prefix = &read->rows.prefix;
    bsk_pending_key within = bsk_pending_key_of(prefix, BSK_ROW_BLOCKED, 0, NULL);
    bsk_pending_key from = bsk_pending_key_of(prefix, BSK_ROW_BLOCKED, 2,
                                              (uint64_t[]){read->from.key_hash, read->from.serial});
    return bsk_pending_scan(env, &within, &from,
                            (bsk_table_scan){.type = &busker__v1__blocked_row__descriptor,
                                             .read = add_blocked_row,
                                             .user = read,
                                             .stop = &read->is_full});
}

static bsk_err find_retries(const bsk_read_env *env, page_read *read) {
    bsk_err err = bsk_retry_rows_by_id(env, &read->rows, &(uint64_t){read->from.id}, UINT64_MAX,
                                       read->most + 1);
    for (size_t i = 0; i < bsk_retry_rows_count(&read->rows); i++) {
        const bsk_stored_retry *row = bsk_retry_rows_at(&read->rows, i);
        add_in_order(read, (entry){.id = row->place.id, .attempts = row->attempts});
    }
    return err;
}

/* Adds the entry's retry row to the read's rows, or a blank one. */
static bsk_err add_row_of(const bsk_read_env *env, page_read *read, const entry *of) {
    bsk_retry_rows own = {.prefix = read->rows.prefix};
    bsk_err err =
        of->has_row ? bsk_retry_rows_by_id(env, &own, &(uint64_t){of->id}, of->id + 1, 1) : BSK_OK;
    bsk_stored_retry row = {.place.id = of->id};
    if (bsk_retry_rows_count(&own)) row = *bsk_retry_rows_at(&own, 0);
    bsk_retry_rows_free(&own, env->mem);
    return err ? err : bsk_buffer_append(&read->rows.found, env->mem, BSK_KEY(row));
}

static bsk_err read_page(const bsk_read_env *env, void *data) {
    page_read *read = data;
    bsk_err err = BSK_OK;
    if (read->from.part == PART(RETRYING)) err = find_retries(env, read);
    if (read->from.part == PART(BLOCKED_IN_STORE)) err = find_blocked(env, read);
    for (size_t i = bsk_retry_rows_count(&read->rows); !err && i < read->count; i++)
        err = add_row_of(env, read, &read->entries[i]);
    if (!err) err = bsk_retry_rows_read_messages(env, &read->rows, PAGE_BYTES, &read->listed);
    read->listed = BSK_MIN(read->listed, read->most);
    return err;
}

static void drop_page(const bsk_allocator *mem, void *data) {
    bsk_retry_rows_free(&((page_read *)data)->rows, mem);
}

static void omit_held(void *user, const bsk_span *span, bsk_pid holder) {
    (void)holder;
    page_read *read = user;
    for (size_t i = 0; i < read->listed; i++)
        if (read->entries[i].id - bsk_message_id(span) < span->slice.count)
            read->entries[i].is_omitted = true;
}

static void omit_all_but_retries(const bsk_group *group, page_read *read) {
    for (size_t i = 0; i < read->listed; i++) {
        const bsk_retry *live = bsk_retry_of(&group->retries, read->entries[i].id);
        bool settled =
            live && (live->state == BSK_RETRY_ERASED || live->state == BSK_RETRY_SETTLED);
        read->entries[i].is_omitted = settled || bsk_retry_rows_at(&read->rows, i)->next_for_key;
    }
    bsk_group_each_held(group, omit_held, read);
}

static void describe(const bsk_group *group, const entry *listed, bsk_stored_retry *row,
                     Busker__V1__PendingMessage *out) {
    busker__v1__pending_message__init(out);
    out->redriven = (listed->id & BSK_REDRIVEN) != 0;
    out->offset = out->redriven ? row->offset : listed->id;
    out->attempts = listed->attempts;
    out->error = bsk_to_proto(bsk_text(row->error));
    out->node = listed->holder.node;
    out->actor = listed->holder.id;
    if (listed->place.part == PART(RETRYING))
        out->due_ns = bsk_retry_due_ns(row->place, group->retries.round, bsk_group_wall_ms(group));
    if (!row->message) return;
    out->key = bsk_to_proto(bsk_meta_key(bsk_batch_meta(row->message, 0)));
    out->key.len = BSK_MIN(out->key.len, 2 * BSK_NAME_MAX); /* the client cuts it at a character */
}

static bsk_err build_page(const bsk_group *group, page_read *read) {
    struct {
        Busker__V1__PendingMessage messages[PAGE_MESSAGES], *pointers[PAGE_MESSAGES];
    } *room = bsk_alloc(read->mem, sizeof *room);
    if (!room) return bsk_no_memory();
    if (read->from.part == PART(RETRYING)) omit_all_but_retries(group, read);
    bsk_opened_mail page = BUSKER__V1__OPENED__INIT;
    page.pending = room->pointers;
    for (size_t i = 0; i < read->listed; i++) {
        if (read->entries[i].is_omitted) continue;
        describe(group, &read->entries[i], bsk_retry_rows_at(&read->rows, i), &room->messages[i]);
        page.pending[page.n_pending++] = &room->messages[i];
    }
    if (read->listed < read->count) page.next_pending = &read->entries[read->listed].place;
    void *copy = NULL;
    bsk_err err = bsk_shared_new(read->mem, BSK_MSG(bsk_opened_mail, &page), &copy);
    read->pending->page = copy;
    bsk_free(read->mem, room);
    return err;
}

/* If the group has been moved or removed meanwhile, the order is simply handled again. */
static void on_page(bsk_stream *stream, void *data, const bsk_error *error) {
    page_read *read = data;
    const bsk_group *group =
        BSK_TABLE_FIND(&stream->groups, bsk_from_proto(read->pending->open->group), bsk_group);
    stream->retry_opens = true;
    if (error->code)
        bsk_end_pending_open(stream, read->pending, bsk_fail(error->code, "%s", error->text));
    else if (group && group->generation == read->generation)
        bsk_channel_ok(&stream->base, build_page(group, read));
}

static void note_in_memory(const bsk_group *group, page_read *read) {
    if (read->from.part == PART(HELD)) bsk_group_each_held(group, add_span, read);
    if (read->from.part == PART(BLOCKED_IN_MEMORY))
        bsk_key_order_each_blocked(&group->order, add_blocked_spans, read);
    for (size_t i = 0; i < read->count; i++)
        read->entries[i].has_row = bsk_retry_of(&group->retries, read->entries[i].id) != NULL;
}

bsk_err bsk_group_list_pending(bsk_group *group, bsk_pending_open *pending) {
    static const bsk_read_kind kind = {sizeof(page_read), read_page, on_page, .drop = drop_page};
    if (pending->page) return BSK_OK;
    const Busker__V1__Order *order = pending->open->order;
    bsk_stream *stream = group->cursor.stream;
    page_read *read = bsk_zalloc(stream->base.mem, sizeof *read);
    if (!read) return bsk_no_memory();
    read->pending = pending;
    read->mem = stream->base.mem;
    read->generation = group->generation;
    read->from = order->from ? *order->from : (list_place)BUSKER__V1__PENDING_PLACE__INIT;
    read->most = BSK_MIN(BSK_OR(order->limit, PAGE_MESSAGES), PAGE_MESSAGES);
    read->rows = (bsk_retry_rows){.prefix = group->prefix,
                                  .dead_identity = group->redrive.identity,
                                  .redrive_round = group->redrive.round};
    bsk_dead_letter_address(stream->address, group->entry.key, read->rows.dead_address);
    note_in_memory(group, read);
    bsk_read_start(stream, &pending->read, &kind, read);
    bsk_free(stream->base.mem, read);
    return BSK_WAIT;
}
