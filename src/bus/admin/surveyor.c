/* Answers one Survey. It asks each channel, the steward, the other nodes and the store in turn. */
#include "actor/spawn.h"
#include "bus/address.h"
#include "bus/admin/steward.h"
#include "bus/placement.h"
#include <busker/inspect.h>
#include <busker/node.h>

enum { LOCAL_MS = 5000, REMOTE_MS = 2000, MOST_ACTORS = 10000 };

typedef struct {
    bsk_bus bus;
} surveyor;
static BSK_MESSAGE(surveyor);

static bsk_err ask(bsk_runtime *rt, bsk_pid whom, bsk_msg question, int64_t timeout_ms,
                   bsk_findings *found) {
    bsk_findings_mail *answer;
    bsk_err err = bsk_ask(rt, whom, question, timeout_ms, BSK_OUT_NEW(bsk_findings_mail, &answer));
    if (!err) bsk_findings_adopt(found, answer);
    return err;
}

/* Each hands its counts to the steward as it answers. One that has just ended has done so too. */
static bsk_err ask_channels(const bsk_bus *bus, bsk_census *census, bsk_findings *found) {
    bsk_buffer channels = {0};
    bsk_err err = bsk_children_of(bus->rt, bus->pid, &channels);
    const bsk_pid *each = (const void *)channels.data;
    for (size_t i = 0; !err && i < channels.size / sizeof *each; i++) {
        err = ask(bus->rt, each[i], BSK_MSG(bsk_census, census), LOCAL_MS, found);
        if (err == BSK_ENOACTOR) err = BSK_OK;
    }
    bsk_buffer_free(&channels, &bus->rt->mem);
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

static bsk_err survey_this_node(bsk_ctx *ctx, const bsk_bus *bus, bsk_findings *found) {
    void *wanted;
    bsk_err err = bsk_box(&ctx->rt->mem, BSK_MSG(bsk_survey_mail, found->wanted), &wanted);
    bsk_census census = {wanted};
    if (!err) err = ask_channels(bus, &census, found);
    if (!err) err = ask(ctx->rt, bsk_parent(ctx), BSK_MSG(bsk_census, &census), LOCAL_MS, found);
    bsk_release(wanted);
    bsk_node_facts *node = err ? NULL : latest_node(found);
    if (!node) return err;
    roll call = {found, 0};
    bsk_list_actors(ctx, note_actor, &call);
    node->node = ctx->self.node;
    node->asked = !found->wanted->routed;
    node->actors = call.count;
    node->dead_letters = atomic_load(&ctx->rt->dead_letters);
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

static bsk_err on_survey(bsk_ctx *ctx, surveyor *self, const bsk_survey_mail *survey) {
    const bsk_bus *bus = &self->bus;
    bsk_findings found;
    bsk_findings_init(&found, &ctx->rt->mem, survey);
    bsk_err err = survey_this_node(ctx, bus, &found);
    if (!err && !survey->routed && bus->store) err = bsk_survey_store(&found, bus->store);
    bsk_roster *roster =
        !err && !survey->routed && bus->cluster ? bsk_cluster_roster(bus->cluster) : NULL;
    if (roster) survey_cluster(bus, roster, &found);
    bsk_release(roster);
    bsk_findings_answer(ctx, &found, err);
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_surveyor, surveyor, (bsk_survey_mail, on_survey));

bsk_err bsk_surveyor_spawn(bsk_ctx *ctx, const bsk_bus *bus, bsk_pid *out) {
    bsk_err err =
        bsk_spawn_blocking(ctx, BSK_POOL_SURVEYS, BSK_STATE(bsk_surveyor, &(surveyor){*bus}), out);
    if (!err && (err = bsk_forward(ctx, *out))) bsk_stop(ctx, *out);
    return err;
}
