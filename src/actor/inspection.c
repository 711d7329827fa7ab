#include "actor/inspection.h"

#include "actor/slots.h"

enum { MOST_ACTORS = 10000 };

BSK_PROTO_MESSAGE(bsk_inspect_mail, busker__v1__inspect);
BSK_PROTO_MESSAGE(bsk_inspection_mail, busker__v1__inspection);

typedef struct {
    bsk_arena *arena;
    bsk_inspection_mail *found;
    size_t most_actors;
    bool incomplete; /* something found no memory */
} gathering;

static void *take(gathering *self, size_t size) {
    void *block = bsk_arena_alloc(self->arena, size);
    self->incomplete |= !block;
    return block;
}

static ProtobufCBinaryData copy_text(gathering *self, const char *text) {
    bsk_bytes bytes = bsk_text(text);
    uint8_t *copy = take(self, bytes.size);
    if (copy) bsk_put(copy, bytes);
    return (ProtobufCBinaryData){copy ? bytes.size : 0, copy};
}

static void add_actor(void *user, const bsk_actor_info *actor) {
    gathering *self = user;
    if (++self->found->actor_count > self->most_actors || self->incomplete) return;
    Busker__V1__ActorFacts *row = take(self, sizeof *row);
    if (!row) return;
    busker__v1__actor_facts__init(row);
    row->node = actor->pid.node;
    row->actor = actor->pid.id;
    row->parent = actor->parent.id;
    if (actor->parent.node != row->node) row->parent_node = actor->parent.node;
    row->type = copy_text(self, actor->type);
    row->name = copy_text(self, actor->name);
    row->queued = actor->queued;
    self->found->actors[self->found->n_actors++] = row;
}

static void add_dead_letter(void *user, const bsk_dead_letter *dead) {
    gathering *self = user;
    Busker__V1__DeadLetterFacts *row = self->incomplete ? NULL : take(self, sizeof *row);
    if (!row) return;
    busker__v1__dead_letter_facts__init(row);
    row->from_node = dead->from.node;
    row->from_actor = dead->from.id;
    row->to_node = dead->to.node;
    row->to_actor = dead->to.id;
    row->reason = dead->reason;
    row->type = copy_text(self, dead->type);
    row->time_ns = dead->time_ns;
    self->found->dead_letters[self->found->n_dead_letters++] = row;
}

bsk_err bsk_inspection_gather(bsk_ctx *ctx, const bsk_inspect_mail *wanted, bsk_arena *arena,
                              bsk_inspection_mail *out) {
    busker__v1__inspection__init(out);
    gathering self = {.arena = arena, .found = out};
    if (wanted->actors) {
        self.most_actors = MOST_ACTORS;
        out->actors = take(&self, MOST_ACTORS * sizeof(void *));
    }
    bsk_list_actors(ctx, add_actor, &self);
    if (wanted->dead_letters) {
        out->dead_letters = take(&self, ctx->rt->options.dead_letters_kept * sizeof(void *));
        bsk_list_dead_letters(ctx, add_dead_letter, &self);
    }
    return self.incomplete ? bsk_no_memory() : BSK_OK;
}

static void visit_actor(const Busker__V1__ActorFacts *row, const bsk_inspect_options *to) {
    char type[BSK_NAME_MAX + 1], name[BSK_NAME_MAX + 1];
    bsk_copy_line(type, sizeof type, bsk_from_proto(row->type));
    bsk_copy_line(name, sizeof name, bsk_from_proto(row->name));
    bsk_actor_info actor = {.pid = {row->node, row->actor},
                            .type = type,
                            .name = *name ? name : NULL,
                            .queued = row->queued};
    if (row->parent) actor.parent = (bsk_pid){BSK_OR(row->parent_node, row->node), row->parent};
    to->actor(to->user, &actor);
}

static void visit_dead_letter(const Busker__V1__DeadLetterFacts *row,
                              const bsk_inspect_options *to) {
    bsk_dead_letter dead = {.from = {row->from_node, row->from_actor},
                            .to = {row->to_node, row->to_actor},
                            .reason = bsk_err_from_wire(row->reason),
                            .time_ns = row->time_ns};
    bsk_copy_line(dead.type, sizeof dead.type, bsk_from_proto(row->type));
    to->dead_letter(to->user, &dead);
}

void bsk_inspection_visit(const bsk_inspection_mail *found, const bsk_inspect_options *to) {
    for (size_t i = 0; to->actor && i < found->n_actors; i++) visit_actor(found->actors[i], to);
    for (size_t i = 0; to->dead_letter && i < found->n_dead_letters; i++)
        visit_dead_letter(found->dead_letters[i], to);
}

bsk_err(bsk_inspect_node)(bsk_ctx *from, bsk_node node, const bsk_inspect_options *options,
                          int64_t timeout_ms) {
    bsk_inspect_options to;
    bsk_err err = BSK_READ_OPTIONS(&to, options);
    if (err) return err;
    bsk_inspect_mail wanted = BUSKER__V1__INSPECT__INIT;
    wanted.actors = to.actor != NULL;
    wanted.dead_letters = to.dead_letter != NULL;
    bsk_inspection_mail *found;
    err = bsk_ask(from, (bsk_pid){node, BSK_SYSTEM_ID}, BSK_MSG(bsk_inspect_mail, &wanted),
                  timeout_ms, BSK_OUT_NEW(bsk_inspection_mail, &found));
    if (err) return err;
    bsk_inspection_visit(found, &to);
    bsk_release(found);
    return BSK_OK;
}
