#include "cluster/lease_renewer.h"

#include "actor/spawn.h"
#include "base/buffer.h"
#include <busker/ask.h>
#include <xxhash.h>

BSK_MESSAGE(bsk_renewal, BSK_HOLDS_A_BOX);
BSK_MESSAGE(bsk_attendance, BSK_HOLDS_A_BOX);
BSK_PROTO_MESSAGE(bsk_card, busker__v1__card);
static BSK_PROTO_MESSAGE(bsk_roster, busker__v1__roster);

typedef struct {
    bsk_store *store;
} attendant;
static BSK_MESSAGE(attendant);

typedef struct {
    bsk_arena arena;
    bsk_buffer cards;
    uint64_t digest, placement;
    bsk_err err;
} roll_call;

static uint64_t placement_digest(const bsk_card *card, uint64_t seed) {
    seed = XXH64(&card->node, sizeof card->node, seed);
    for (size_t i = 0; i < card->n_roles; i++)
        seed = XXH64(&card->roles[i]->actor, sizeof card->roles[i]->actor, seed);
    return seed;
}

static bool add_member(void *user, uint64_t node, bsk_bytes packed) {
    roll_call *call = user;
    void *card;
    call->err = bsk_proto_unpack(&busker__v1__card__descriptor, packed, &call->arena, &card);
    if (call->err) return false;
    ((bsk_card *)card)->node = node;
    call->digest = XXH64(packed.data, packed.size, call->digest);
    call->placement = placement_digest(card, call->placement);
    call->err = bsk_buffer_append(&call->cards, call->arena.mem, BSK_KEY(card));
    return !call->err;
}

static bsk_err attend(bsk_store *store, const bsk_renewal *renewal, roll_call *call,
                      bsk_attendance *out) {
    uint8_t *packed =
        bsk_arena_alloc(&call->arena, busker__v1__card__get_packed_size(renewal->card));
    if (!packed) return bsk_no_memory();
    bsk_bytes card = {packed, busker__v1__card__pack(renewal->card, packed)};
    bsk_err err =
        store->attend(store, renewal->card->node, card, renewal->lease_ms, add_member, call);
    if (err || call->err) return err ? err : call->err;
    bsk_roster roster = BUSKER__V1__ROSTER__INIT;
    roster.members = (void *)call->cards.data;
    roster.n_members = call->cards.size / sizeof *roster.members;
    void *copy;
    err = bsk_box(call->arena.mem, BSK_MSG(bsk_roster, &roster), &copy);
    *out = (bsk_attendance){copy, call->digest, call->placement};
    return err;
}

static bsk_err on_renewal(bsk_ctx *ctx, attendant *self, const bsk_renewal *renewal) {
    roll_call call = {0};
    bsk_arena_init(&call.arena, &ctx->rt->mem);
    bsk_attendance attendance = {0};
    bsk_err err = attend(self->store, renewal, &call, &attendance);
    if (!err) err = bsk_reply(ctx, BSK_MSG(bsk_attendance, &attendance));
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    bsk_release(attendance.roster);
    bsk_buffer_free(&call.cards, call.arena.mem);
    bsk_arena_free(&call.arena);
    return BSK_OK;
}

BSK_ACTOR(bsk_attendant, attendant, (bsk_renewal, on_renewal));

bsk_err bsk_attendant_spawn(bsk_ctx *ctx, bsk_store *store, bsk_pid *out) {
    return bsk_spawn_blocking(ctx, BSK_POOL_STORE_WRITES,
                              BSK_STATE(bsk_attendant, &(attendant){store}), out);
}
