#include "bus/protocol/stats_reply.h"

#include "actor/internal.h"
#include <stdlib.h>

BSK_PROTO_MESSAGE(bsk_survey_mail, busker__v1__survey);
BSK_PROTO_MESSAGE(bsk_stats_reply_mail, busker__v1__findings);

BSK_MESSAGE(bsk_stats_query, BSK_HOLDS_SHARED_VALUE);

#define MEMBER(T, message, offset) ((T *)(void *)((char *)(message) + (offset)))

static const ProtobufCFieldDescriptor *list_of(bsk_stats_row_kind kind) {
    enum { DEAD_LETTERS = 8 }; /* two fields that are no lists come before it */
    const ProtobufCFieldDescriptor *fields = busker__v1__findings__descriptor.fields;
    return kind == BSK_DEAD_LETTER_STATS_ROW ? &fields[DEAD_LETTERS] : &fields[kind];
}

/* Channels, groups and clients begin with their address; a group goes on with its name. */
static bsk_bytes text_at(const ProtobufCMessage *row, unsigned index) {
    return bsk_from_proto(*MEMBER(ProtobufCBinaryData, row, row->descriptor->fields[index].offset));
}

static int compare_rows(const void *left, const void *right) {
    const ProtobufCMessage *a = *(void *const *)left, *b = *(void *const *)right;
    int order = bsk_bytes_compare(text_at(a, 0), text_at(b, 0));
    if (order || a->descriptor == &busker__v1__channel_facts__descriptor) return order;
    return bsk_bytes_compare(text_at(a, 1), text_at(b, 1));
}

void bsk_stats_reply_init(bsk_stats_reply *reply, const bsk_allocator *mem,
                          const bsk_survey_mail *wanted) {
    *reply = (bsk_stats_reply){.wanted = wanted};
    bsk_arena_init(&reply->arena, mem);
}

bool bsk_stats_reply_want(const bsk_stats_reply *reply, bsk_bytes address) {
    const bsk_survey_mail *wanted = reply->wanted;
    if (!wanted->channels) return false;
    if (wanted->address.len) return bsk_bytes_equal(address, bsk_from_proto(wanted->address));
    return bsk_bytes_compare(address, bsk_from_proto(wanted->after)) > 0 &&
           (!reply->last.size || bsk_bytes_compare(address, reply->last) <= 0);
}

void bsk_stats_reply_end_at(bsk_stats_reply *reply, bsk_bytes address) {
    if (address.size && (!reply->last.size || bsk_bytes_compare(address, reply->last) < 0))
        reply->last = bsk_from_proto(bsk_stats_reply_keep(reply, address));
}

bsk_bytes bsk_walk_page(const bsk_treap *by_address, const bsk_survey_mail *survey,
                        void (*visit)(void *user, const bsk_treap_node *node), void *user) {
    bsk_bytes only = bsk_from_proto(survey->address), last = {0};
    const bsk_treap_node *at = only.size
                                   ? bsk_treap_find(by_address, only)
                                   : bsk_treap_after(by_address, bsk_from_proto(survey->after));
    for (size_t left = only.size ? 1 : BSK_CHANNELS_PER_PAGE; at && left; left--)
        for (last = at->key; at && bsk_bytes_equal(at->key, last);
             at = bsk_treap_next(by_address, at))
            visit(user, at);
    return at && !only.size ? last : (bsk_bytes){0};
}

ProtobufCBinaryData bsk_stats_reply_keep(bsk_stats_reply *reply, bsk_bytes bytes) {
    uint8_t *copy = bsk_arena_alloc(&reply->arena, bytes.size);
    reply->incomplete |= !copy;
    if (copy) bsk_put(copy, bytes);
    return (ProtobufCBinaryData){copy ? bytes.size : 0, copy};
}

static bool append(bsk_stats_reply *reply, bsk_buffer *list, bsk_bytes pointers) {
    bool added = bsk_buffer_append(list, reply->arena.mem, pointers) == BSK_OK;
    reply->incomplete |= !added;
    return added;
}

static void *new_row(bsk_stats_reply *reply, bsk_stats_row_kind kind, bool wanted) {
    const ProtobufCMessageDescriptor *type = list_of(kind)->descriptor;
    void *row = wanted ? bsk_arena_alloc(&reply->arena, type->sizeof_message) : NULL;
    reply->incomplete |= wanted && !row;
    if (!row || !append(reply, &reply->rows[kind], (bsk_bytes){&row, sizeof row}))
        row = &reply->unwanted;
    protobuf_c_message_init(type, row);
    return row;
}

void *bsk_note(bsk_stats_reply *reply, bsk_stats_row_kind kind) {
    return new_row(reply, kind, true);
}

bsk_channel_stats_row *bsk_note_channel(bsk_stats_reply *reply, bsk_bytes address) {
    bool wanted = bsk_stats_reply_want(reply, address);
    bsk_channel_stats_row *row = new_row(reply, BSK_CHANNEL_STATS_ROW, wanted);
    if (wanted) row->address = bsk_stats_reply_keep(reply, address);
    return row;
}

bsk_group_stats_row *bsk_note_group(bsk_stats_reply *reply, bsk_bytes address, bsk_bytes name) {
    bool wanted = bsk_stats_reply_want(reply, address);
    bsk_group_stats_row *row = new_row(reply, BSK_GROUP_STATS_ROW, wanted);
    if (wanted) row->address = bsk_stats_reply_keep(reply, address);
    if (wanted) row->name = bsk_stats_reply_keep(reply, name);
    return row;
}

bsk_client_stats_row *bsk_note_client(bsk_stats_reply *reply, bsk_bytes address) {
    bool wanted = reply->wanted->clients && bsk_stats_reply_want(reply, address);
    bsk_client_stats_row *row = new_row(reply, BSK_CLIENT_STATS_ROW, wanted);
    if (wanted) row->address = bsk_stats_reply_keep(reply, address);
    return row;
}

void bsk_stats_reply_adopt(bsk_stats_reply *reply, bsk_stats_reply_mail *shared) {
    if (!append(reply, &reply->adopted, (bsk_bytes){&shared, sizeof(void *)})) {
        bsk_release(shared);
        return;
    }
    bsk_stats_reply_end_at(reply, bsk_from_proto(shared->next));
    for (unsigned kind = 0; kind < BSK_STATS_ROW_KINDS; kind++) {
        const ProtobufCFieldDescriptor *list = list_of(kind);
        size_t count = *MEMBER(size_t, shared, list->quantifier_offset);
        append(reply, &reply->rows[kind],
               (bsk_bytes){*MEMBER(void *, shared, list->offset), count * sizeof(void *)});
    }
}

static void add_traffic(bsk_channel_stats_row *sum, const bsk_channel_stats_row *more) {
    for (size_t i = 0; i < BSK_MIN(sum->n_totals, more->n_totals); i++)
        sum->totals[i] += more->totals[i];
    for (size_t i = 0; i < BSK_MIN(sum->n_rates, more->n_rates); i++)
        sum->rates[i] += more->rates[i];
}

static void take_list(const ProtobufCFieldDescriptor *field, ProtobufCMessage *sum,
                      const ProtobufCMessage *more) {
    size_t *count = MEMBER(size_t, sum, field->quantifier_offset);
    if (*count) return;
    *count = *MEMBER(size_t, more, field->quantifier_offset);
    *MEMBER(void *, sum, field->offset) = *MEMBER(void *, more, field->offset);
}

/* Merges two rows: counts add up, and any other field is set by only one source. */
static void add_row(ProtobufCMessage *sum, const ProtobufCMessage *more) {
    const ProtobufCMessageDescriptor *type = sum->descriptor;
    if (type == &busker__v1__channel_facts__descriptor)
        add_traffic((void *)sum, (const void *)more);
    for (const ProtobufCFieldDescriptor *field = type->fields;
         field < type->fields + type->n_fields; field++) {
        size_t at = field->offset;
        if (field->label == PROTOBUF_C_LABEL_REPEATED) take_list(field, sum, more);
        else if (field->type == PROTOBUF_C_TYPE_MESSAGE && !*MEMBER(void *, sum, at))
            *MEMBER(void *, sum, at) = *MEMBER(void *, more, at);
        else if (field->type == PROTOBUF_C_TYPE_UINT64)
            *MEMBER(uint64_t, sum, at) += *MEMBER(uint64_t, more, at);
        else if (field->type == PROTOBUF_C_TYPE_INT64 && !*MEMBER(int64_t, sum, at))
            *MEMBER(int64_t, sum, at) = *MEMBER(int64_t, more, at);
        else if (field->type == PROTOBUF_C_TYPE_BOOL)
            *MEMBER(protobuf_c_boolean, sum, at) |= *MEMBER(protobuf_c_boolean, more, at);
        else if (field->type == PROTOBUF_C_TYPE_BYTES && !MEMBER(ProtobufCBinaryData, sum, at)->len)
            *MEMBER(ProtobufCBinaryData, sum, at) = *MEMBER(ProtobufCBinaryData, more, at);
    }
}

/* Sorts the rows, adds up those that belong together, and leaves out those past `last`. */
static size_t merge_rows(bsk_stats_row_kind kind, void **rows, size_t count, bsk_bytes last) {
    if (count) qsort(rows, count, sizeof *rows, compare_rows);
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (last.size && bsk_bytes_compare(text_at(rows[i], 0), last) > 0) break;
        if (kept && kind != BSK_CLIENT_STATS_ROW && compare_rows(&rows[kept - 1], &rows[i]) == 0)
            add_row(rows[kept - 1], rows[i]);
        else rows[kept++] = rows[i];
    }
    return kept;
}

/* Leaves one row for each channel, and at most a page of them. */
static void cut_to_a_page(bsk_stats_reply *reply) {
    size_t count;
    void **rows = bsk_stats_reply_rows(reply, BSK_CHANNEL_STATS_ROW, &count);
    count = merge_rows(BSK_CHANNEL_STATS_ROW, rows, count, reply->last);
    if (count > BSK_CHANNELS_PER_PAGE) {
        count = BSK_CHANNELS_PER_PAGE;
        bsk_stats_reply_end_at(reply, text_at(rows[count - 1], 0));
    }
    reply->rows[BSK_CHANNEL_STATS_ROW].size = count * sizeof *rows;
}

void bsk_stats_reply_omit_idle(bsk_stats_reply *reply) {
    cut_to_a_page(reply);
    size_t count, kept = 0;
    void **rows = bsk_stats_reply_rows(reply, BSK_CHANNEL_STATS_ROW, &count);
    for (size_t i = 0; i < count; i++) {
        const bsk_channel_stats_row *row = rows[i];
        if (row->stored || row->producers || row->consumers || row->paused || row->recent)
            rows[kept++] = rows[i];
    }
    reply->rows[BSK_CHANNEL_STATS_ROW].size = kept * sizeof *rows;
}

static void gather(bsk_stats_reply *reply, bsk_stats_reply_mail *out) {
    cut_to_a_page(reply);
    out->next = bsk_to_proto(reply->last);
    out->store = reply->store;
    for (unsigned kind = 0; kind < BSK_STATS_ROW_KINDS; kind++) {
        size_t count;
        void **rows = bsk_stats_reply_rows(reply, kind, &count);
        if (kind == BSK_GROUP_STATS_ROW || kind == BSK_CLIENT_STATS_ROW)
            count = merge_rows(kind, rows, count, reply->last);
        *MEMBER(size_t, out, list_of(kind)->quantifier_offset) = count;
        *MEMBER(void *, out, list_of(kind)->offset) = rows;
    }
}

void bsk_stats_reply_send(bsk_ctx *ctx, bsk_caller caller, bsk_stats_reply *reply, bsk_err err) {
    bsk_stats_reply_mail answer = BUSKER__V1__FINDINGS__INIT;
    if (!err && !reply->incomplete) gather(reply, &answer);
    if (!err && reply->incomplete) err = bsk_no_memory();
    if (!err) err = bsk_answer(ctx, caller, BSK_MSG(bsk_stats_reply_mail, &answer));
    if (err) bsk_refuse(ctx, caller, err);
}

void bsk_stats_reply_free(bsk_stats_reply *reply) {
    void **adopted = (void *)reply->adopted.data;
    for (size_t i = 0; i < reply->adopted.size / sizeof *adopted; i++) bsk_release(adopted[i]);
    bsk_buffer_free(&reply->adopted, reply->arena.mem);
    for (unsigned kind = 0; kind < BSK_STATS_ROW_KINDS; kind++)
        bsk_buffer_free(&reply->rows[kind], reply->arena.mem);
    bsk_arena_free(&reply->arena);
}

void bsk_stats_reply_answer(bsk_ctx *ctx, bsk_stats_reply *reply, bsk_err err) {
    bsk_stats_reply_send(ctx, bsk_defer(ctx), reply, err);
    bsk_stats_reply_free(reply);
}
