/* Answers one Survey, which is one page. It asks the page's channels all at once, and then the
 * steward, the store and the other nodes in turn. */
#include "actor/spawn.h"
#include "bus/protocol/address.h"
#include "bus/server/metrics.h"
#include "bus/server/placement.h"
#include <busker/inspect.h>
#include <busker/node.h>

enum { LOCAL_MS = 5000, REMOTE_MS = 2000, MOST_ACTORS = 10000 };

typedef struct {
    bsk_bus bus;
    bsk_buf *channels, *last; /* as in bsk_page_channels */
    /* From the Survey's arrival: */
    bsk_caller caller;
    bsk_census census;
    bsk_findings *found;
    size_t unanswered;
} surveyor;

static bsk_err share_page(void *copy) {
    const surveyor *self = copy;
    bsk_buf_ref(self->channels);
    bsk_buf_ref(self->last);
    return BSK_OK;
}

static void drop_surveyor(void *state) {
    surveyor *self = state;
    if (self->found) bsk_findings_free(self->found);
    bsk_free(&self->bus.rt->mem, self->found);
    bsk_release(self->census.wanted);
    bsk_buf_unref(self->channels);
    bsk_buf_unref(self->last);
}
static BSK_MESSAGE(surveyor, .clone = share_page, .drop = drop_surveyor);

static bsk_err ask(bsk_runtime *rt, bsk_pid whom, bsk_msg question, int64_t timeout_ms,
                   bsk_findings *found) {
    bsk_findings_mail *answer;
    bsk_err err = bsk_ask(rt, whom, question, timeout_ms, BSK_OUT_NEW(bsk_findings_mail, &answer));
    if (!err) bsk_findings_adopt(found, answer);
    return err;
}

typedef struct {
    bsk_findings *found;
    uint64_t count;
} roll;

static void note_actor(void *user, const bsk_actor_info *actor) {
    roll *call = user;
    if (++call->count > MOST_ACTORS || !call->found->wanted->actors) return;
    bsk_actor_facts *row = bsk_note(call->found, BSK_ACTOR_FACTS);
    row->node = actor->pid.node;
    row->actor = actor->pid.id;
    row->parent = actor->parent.id;
    row->type = bsk_findings_keep(call->found, bsk_text(actor->type));
    row->name = bsk_findings_keep(call->found, bsk_text(actor->name));
    row->queued = actor->queued;
}

static bsk_node_facts *latest_node(const bsk_findings *found) {
    size_t count;
    void **nodes = bsk_findings_rows(found, BSK_NODE_FACTS, &count);
    return count && !found->incomplete ? nodes[count - 1] : NULL;
}

/* Counting actors takes time in proportion to them, so it is only for a first page of many. */
static bsk_err survey_this_node(bsk_ctx *ctx, const bsk_census *census, bsk_findings *found) {
    const bsk_survey_mail *wanted = found->wanted;
    bsk_err err = ask(ctx->rt, bsk_parent(ctx), BSK_MSG(bsk_census, census), LOCAL_MS, found);
    bsk_node_facts *node = err ? NULL : latest_node(found);
    if (!node || (!wanted->actors && (wanted->address.len || wanted->after.len))) return err;
    roll call = {found, 0};
    bsk_list_actors(ctx, note_actor, &call);
    node->actors = call.count;
    return BSK_OK;
}

static void survey_other_node(bsk_runtime *rt, bsk_node node, bsk_findings *found) {
    bsk_survey_mail routed = *found->wanted;
    routed.routed = true;
    bsk_pid steward;
    bsk_err err = bsk_find(rt, node, BSK_STEWARD_NAME, REMOTE_MS, &steward);
    if (!err) err = ask(rt, steward, BSK_MSG(bsk_survey_mail, &routed), REMOTE_MS, found);
    if (!err) return;
    bsk_node_facts *missing = bsk_note(found, BSK_NODE_FACTS);
    missing->node = node;
    missing->error = bsk_findings_keep(found, bsk_text(bsk_detail_of(err)));
}

static ProtobufCBinaryData name_of(bsk_findings *found, const bsk_roster *roster, bsk_node node) {
    const bsk_card *card = bsk_roster_card(roster, node);
    return card ? bsk_findings_keep(found, bsk_from_proto(card->name)) : (ProtobufCBinaryData){0};
}

static void survey_cluster(const bsk_bus *bus, const bsk_roster *roster, bsk_findings *found) {
    bsk_node_facts *own = latest_node(found);
    for (size_t i = 0; own && i < roster->n_members; i++) {
        const bsk_card *card = roster->members[i];
        if (card->node != bus->rt->node) survey_other_node(bus->rt, card->node, found);
        bsk_node_facts *node = card->node == bus->rt->node ? own : latest_node(found);
        if (!node) return;
        node->name = bsk_findings_keep(found, bsk_from_proto(card->name));
        node->url = bsk_findings_keep(found, bsk_from_proto(card->url));
    }
    size_t count;
    void **channels = bsk_findings_rows(found, BSK_CHANNEL_FACTS, &count);
    for (size_t i = 0; i < count; i++) {
        bsk_channel_facts *channel = channels[i];
        bsk_bytes address = bsk_from_proto(channel->address);
        bsk_parsed_address parsed;
        if (!bsk_address_parse(address, false, &parsed) && parsed.kind != BSK_TOPIC)
            channel->owner = name_of(found, roster, bsk_channel_owner(bus->cluster, address).node);
    }
}

static bsk_err give_up(bsk_ctx *ctx, surveyor *self, bsk_err err) {
    bsk_refuse(ctx, self->caller, err);
    self->unanswered = SIZE_MAX; /* so that answers on their way finish nothing */
    return bsk_stop(ctx, bsk_self(ctx));
}

/* Each channel has handed its counts to the steward by now, if only as it ended. */
static bsk_err finish_if_all_answered(bsk_ctx *ctx, surveyor *self) {
    if (self->unanswered) return BSK_OK;
    const bsk_bus *bus = &self->bus;
    bsk_findings *found = self->found;
    bool whole_bus = !found->wanted->routed;
    bsk_err err = survey_this_node(ctx, &self->census, found);
    if (!err && whole_bus && bus->store) err = bsk_survey_store(found, bus->store);
    bsk_roster *roster =
        !err && whole_bus && bus->cluster ? bsk_cluster_roster(bus->cluster) : NULL;
    if (roster) survey_cluster(bus, roster, found);
    bsk_release(roster);
    if (!err && whole_bus && !found->wanted->address.len) bsk_findings_omit_idle(found);
    bsk_findings_send(ctx, self->caller, found, err);
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err ask_channels(bsk_ctx *ctx, surveyor *self) {
    bsk_bytes pids = bsk_buf_bytes(self->channels);
    for (size_t at = 0; at < pids.size; at += sizeof(bsk_pid)) {
        bsk_pid channel;
        memcpy(&channel, (const char *)pids.data + at, sizeof channel);
        bsk_err err = bsk_request(ctx, channel, BSK_MSG(bsk_census, &self->census), LOCAL_MS, 0);
        if (err && err != BSK_ENOACTOR) return err;
        self->unanswered += !err;
    }
    return BSK_OK;
}

static bsk_err on_survey(bsk_ctx *ctx, surveyor *self, const bsk_survey_mail *survey) {
    const bsk_allocator *mem = &ctx->rt->mem;
    self->caller = bsk_defer(ctx);
    void *wanted = NULL;
    bsk_err err = bsk_box(mem, BSK_MSG(bsk_survey_mail, survey), &wanted);
    if (err) return give_up(ctx, self, err);
    self->census.wanted = wanted;
    if (!(self->found = bsk_alloc(mem, sizeof *self->found)))
        return give_up(ctx, self, bsk_no_memory());
    bsk_findings_init(self->found, mem, wanted);
    if (survey->channels) bsk_findings_end_at(self->found, bsk_buf_bytes(self->last));
    err = ask_channels(ctx, self);
    return err ? give_up(ctx, self, err) : finish_if_all_answered(ctx, self);
}

static bsk_err on_findings(bsk_ctx *ctx, surveyor *self, const bsk_findings_mail *answer) {
    void *boxed = NULL;
    if (answer->n_channels && bsk_box(&ctx->rt->mem, BSK_MSG(bsk_findings_mail, answer), &boxed))
        self->found->incomplete = true;
    if (boxed) bsk_findings_adopt(self->found, boxed);
    self->unanswered--;
    return finish_if_all_answered(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, surveyor *self, const bsk_error *error) {
    if (error->code != BSK_ENOACTOR)
        return give_up(ctx, self, bsk_fail(error->code, "%s", error->text));
    self->unanswered--;
    return finish_if_all_answered(ctx, self);
}

BSK_ACTOR(bsk_surveyor, surveyor, (bsk_survey_mail, on_survey), (bsk_findings_mail, on_findings),
          (bsk_error, on_error));

bsk_err bsk_surveyor_spawn(bsk_ctx *ctx, const bsk_bus *bus, bsk_page_channels page, bsk_pid *out) {
    surveyor first = {.bus = *bus};
    bsk_err err = bsk_buf_new(&ctx->rt->mem, page.pids, &first.channels);
    if (!err) err = bsk_buf_new(&ctx->rt->mem, page.last, &first.last);
    if (!err) err = bsk_spawn_blocking(ctx, BSK_POOL_SURVEYS, BSK_STATE(bsk_surveyor, &first), out);
    drop_surveyor(&first);
    if (!err && (err = bsk_forward(ctx, *out))) bsk_stop(ctx, *out);
    return err;
}
