#include "cluster/lease_renewer.h"

#include "actor/internal.h"
#include "base/buffer.h"
#include "cluster/lapsed.h"
#include <xxhash.h>

BSK_MESSAGE(bsk_renewal_result, BSK_HOLDS_SHARED_VALUE);
BSK_PROTO_MESSAGE(bsk_member_record, busker__v1__card);
static BSK_PROTO_MESSAGE(bsk_member_list, busker__v1__roster);

typedef struct {
    bsk_member_record *record; /* shared */
    bsk_store *store;
    int64_t lease_ms;
} renewal;
static BSK_MESSAGE(renewal, BSK_HOLDS_SHARED_VALUE);

typedef struct {
    bsk_arena arena;
    bsk_buffer records;
    uint64_t digest, placement;
    bsk_err err;
} member_reader;

static uint64_t placement_digest(const bsk_member_record *record, uint64_t seed) {
    seed = XXH64(&record->node, sizeof record->node, seed);
    for (size_t i = 0; i < record->n_roles; i++)
        seed = XXH64(&record->roles[i]->actor, sizeof record->roles[i]->actor, seed);
    return seed;
}

static bool add_member(void *user, uint64_t node, bsk_bytes packed) {
    member_reader *reader = user;
    void *record;
    reader->err = bsk_proto_unpack(&busker__v1__card__descriptor, packed, &reader->arena, &record);
    if (reader->err) return false;
    ((bsk_member_record *)record)->node = node;
    reader->digest = XXH64(packed.data, packed.size, reader->digest);
    reader->placement = placement_digest(record, reader->placement);
    reader->err = bsk_buffer_append(&reader->records, reader->arena.mem, BSK_KEY(record));
    return !reader->err;
}

static bsk_err attend(const renewal *args, member_reader *reader, bsk_renewal_result *out) {
    uint8_t *packed =
        bsk_arena_alloc(&reader->arena, busker__v1__card__get_packed_size(args->record));
    if (!packed) return bsk_no_memory();
    bsk_bytes record = {packed, busker__v1__card__pack(args->record, packed)};
    bsk_err err = args->store->attend(args->store, args->record->node, record, args->lease_ms,
                                      add_member, reader);
    if (err || reader->err) return err ? err : reader->err;
    bsk_member_list member_list = BUSKER__V1__ROSTER__INIT;
    member_list.members = (void *)reader->records.data;
    member_list.n_members = reader->records.size / sizeof *member_list.members;
    void *copy;
    err = bsk_shared_new(reader->arena.mem, BSK_MSG(bsk_member_list, &member_list), &copy);
    *out = (bsk_renewal_result){copy, reader->digest, reader->placement};
    return err;
}

static bsk_err renew(bsk_ctx *ctx, const void *args) {
    member_reader reader = {0};
    bsk_arena_init(&reader.arena, bsk_allocator_of(ctx->rt));
    bsk_renewal_result result = {0};
    bsk_err err = attend(args, &reader, &result);
    const renewal *given = args;
    if (!err && !given->lease_ms)
        bsk_lapsed_members_forget(given->store, &reader.arena, given->record);
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_renewal_result, &result));
    bsk_release(result.member_list);
    bsk_buffer_free(&reader.records, reader.arena.mem);
    bsk_arena_free(&reader.arena);
    return err;
}

/* That pool runs no users' code, and has a thread to spare beside the store's writer. */
bsk_err bsk_lease_renew(bsk_ctx *ctx, bsk_store *store, bsk_member_record *record, int64_t lease_ms,
                        uint64_t tag) {
    return bsk_run_blocking(ctx, BSK_POOL_LEASES, renew,
                            BSK_MSG(renewal, &(renewal){record, store, lease_ms}), BSK_FOREVER,
                            tag);
}
