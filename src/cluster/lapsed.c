#include "cluster/lapsed.h"

#include "base/proto.h"

typedef struct {
    bsk_arena *arena;
    bsk_lapsed_member **end;
    bsk_err err;
} list_reader;

static bool add_member(void *user, uint64_t node, bsk_bytes packed, int64_t time_ns) {
    list_reader *reader = user;
    /* The record points into its packed form, which the store only lends. */
    bsk_bytes kept = {bsk_arena_text(reader->arena, packed), packed.size};
    bsk_lapsed_member *added = bsk_arena_alloc(reader->arena, sizeof *added);
    void *record;
    if (!kept.data || !added) {
        reader->err = bsk_no_memory();
        return false;
    }
    reader->err = bsk_proto_unpack(&busker__v1__card__descriptor, kept, reader->arena, &record);
    if (reader->err) return false;
    ((bsk_member_record *)record)->node = node;
    *added = (bsk_lapsed_member){.record = record, .time_ns = time_ns};
    *reader->end = added;
    reader->end = &added->earlier;
    return true;
}

bsk_err bsk_lapsed_members_read(bsk_store *store, bsk_arena *arena, bsk_lapsed_member **latest) {
    *latest = NULL;
    if (store->size < offsetof(bsk_store, lapsed) + sizeof store->lapsed || !store->lapsed)
        return BSK_OK;
    list_reader reader = {.arena = arena, .end = latest};
    bsk_err err = store->lapsed(store, add_member, &reader);
    return err ? err : reader.err;
}

/* A broker draws a new id each time that it starts, but keeps its name or its URL. */
static bool is_same_broker(const bsk_member_record *a, const bsk_member_record *b) {
    return bsk_bytes_equal(bsk_from_proto(a->name), bsk_from_proto(b->name)) ||
           (a->url.len && bsk_bytes_equal(bsk_from_proto(a->url), bsk_from_proto(b->url)));
}

bool bsk_lapsed_member_is_replaced(const bsk_lapsed_member *member, const bsk_lapsed_member *latest,
                                   const bsk_member_list *members) {
    for (size_t i = 0; i < members->n_members; i++)
        if (is_same_broker(member->record, members->members[i])) return true;
    for (const bsk_lapsed_member *later = latest; later != member; later = later->earlier)
        if (is_same_broker(member->record, later->record)) return true;
    return false;
}

static bool skip_members(void *user, uint64_t node, bsk_bytes card) {
    (void)user, (void)node, (void)card;
    return false;
}

void bsk_lapsed_members_forget(bsk_store *store, bsk_arena *arena,
                               const bsk_member_record *leaver) {
    bsk_lapsed_member *each;
    bsk_err err = bsk_lapsed_members_read(store, arena, &each);
    for (; !err && each; each = each->earlier)
        if (is_same_broker(each->record, leaver))
            err = store->attend(store, each->record->node, bsk_text(""), 0, skip_members, NULL);
}
