#include "cluster/lease_renewer.h"

#include "actor/internal.h"
#include "base/buffer.h"
#include <xxhash.h>

BSK_MESSAGE(bsk_renewal, BSK_HOLDS_SHARED_VALUE);
BSK_MESSAGE(bsk_renewal_result, BSK_HOLDS_SHARED_VALUE);
BSK_PROTO_MESSAGE(bsk_member_record, busker__v1__card);
static BSK_PROTO_MESSAGE(bsk_member_list, busker__v1__roster);

typedef struct {
    bsk_store *store;
} lease_renewer;
static BSK_MESSAGE(lease_renewer);

typedef struct {
    bsk_arena arena;
    bsk_buffer member_records;
    uint64_t digest, placement;
    bsk_err err;
} roll_call;

static uint64_t placement_digest(const bsk_member_record *member_record, uint64_t seed) {
    seed = XXH64(&member_record->node, sizeof member_record->node, seed);
    for (size_t i = 0; i < member_record->n_roles; i++)
        seed = XXH64(&member_record->roles[i]->actor, sizeof member_record->roles[i]->actor, seed);
    return seed;
}

static bool add_member(void *user, uint64_t node, bsk_bytes packed) {
    roll_call *call = user;
    void *member_record;
    call->err =
        bsk_proto_unpack(&busker__v1__card__descriptor, packed, &call->arena, &member_record);
    if (call->err) return false;
    ((bsk_member_record *)member_record)->node = node;
    call->digest = XXH64(packed.data, packed.size, call->digest);
    call->placement = placement_digest(member_record, call->placement);
    call->err = bsk_buffer_append(&call->member_records, call->arena.mem, BSK_KEY(member_record));
    return !call->err;
}

static bsk_err attend(bsk_store *store, const bsk_renewal *renewal, roll_call *call,
                      bsk_renewal_result *out) {
    uint8_t *packed =
        bsk_arena_alloc(&call->arena, busker__v1__card__get_packed_size(renewal->member_record));
    if (!packed) return bsk_no_memory();
    bsk_bytes member_record = {packed, busker__v1__card__pack(renewal->member_record, packed)};
    bsk_err err = store->attend(store, renewal->member_record->node, member_record,
                                renewal->lease_ms, add_member, call);
    if (err || call->err) return err ? err : call->err;
    bsk_member_list member_list = BUSKER__V1__ROSTER__INIT;
    member_list.members = (void *)call->member_records.data;
    member_list.n_members = call->member_records.size / sizeof *member_list.members;
    void *copy;
    err = bsk_shared_new(call->arena.mem, BSK_MSG(bsk_member_list, &member_list), &copy);
    *out = (bsk_renewal_result){copy, call->digest, call->placement};
    return err;
}

static bsk_err on_renewal(bsk_ctx *ctx, lease_renewer *self, const bsk_renewal *renewal) {
    roll_call call = {0};
    bsk_arena_init(&call.arena, bsk_allocator_of(ctx->rt));
    bsk_renewal_result attendance = {0};
    bsk_err err = attend(self->store, renewal, &call, &attendance);
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_renewal_result, &attendance));
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    bsk_release(attendance.member_list);
    bsk_buffer_free(&call.member_records, call.arena.mem);
    bsk_arena_free(&call.arena);
    return BSK_OK;
}

BSK_ACTOR(bsk_lease_renewer, lease_renewer, (bsk_renewal, on_renewal));

bsk_err bsk_lease_renewer_spawn(bsk_ctx *ctx, bsk_store *store, bsk_pid *out) {
    return bsk_spawn_blocking(ctx, BSK_POOL_STORE_WRITES,
                              BSK_STATE(bsk_lease_renewer, &(lease_renewer){store}), out);
}
