/* Answers one Survey, which is one page. It asks the page's channels all at once, and then,
 * blocking, the metrics actor, the store and the other nodes in turn. */
#include "actor/internal.h"
#include "base/clock.h"
#include "bus/protocol/address.h"
#include "bus/server/metrics.h"
#include "bus/server/placement.h"
#include "cluster/lapsed.h"
#include <busker/node.h>

enum { LOCAL_MS = 5000, REMOTE_MS = 2000 };

typedef struct {
    bsk_bus bus;
    bsk_buf *channels, *last; /* as in bsk_page_channels */
    /* From the Survey's arrival: */
    bsk_caller caller;
    bsk_stats_query query;
    bsk_stats_reply *reply;
    size_t unanswered;
} stats_collector;

static bsk_err share_page(void *copy) {
    const stats_collector *self = copy;
    bsk_buf_ref(self->channels);
    bsk_buf_ref(self->last);
    return BSK_OK;
}

static void drop_stats_collector(void *state) {
    stats_collector *self = state;
    if (self->reply) bsk_stats_reply_free(self->reply);
    bsk_free(bsk_allocator_of(self->bus.rt), self->reply);
    bsk_release(self->query.wanted);
    bsk_buf_unref(self->channels);
    bsk_buf_unref(self->last);
}
static BSK_MESSAGE(stats_collector, .clone = share_page, .drop = drop_stats_collector);

static bsk_err ask(bsk_runtime *rt, bsk_pid whom, bsk_msg question, int64_t timeout_ms,
                   bsk_stats_reply *reply) {
    bsk_stats_reply_mail *answer;
    bsk_err err =
        bsk_ask(rt, whom, question, timeout_ms, BSK_OUT_NEW(bsk_stats_reply_mail, &answer));
    if (!err) bsk_stats_reply_adopt(reply, answer);
    return err;
}

static bsk_node_stats_row *latest_node(const bsk_stats_reply *reply) {
    size_t count;
    void **nodes = bsk_stats_reply_rows(reply, BSK_NODE_STATS_ROW, &count);
    return count && !reply->incomplete ? nodes[count - 1] : NULL;
}

static bsk_err note_actors(bsk_ctx *ctx, bsk_stats_reply *reply, bsk_node_stats_row *node) {
    bsk_inspect_mail wanted = BUSKER__V1__INSPECT__INIT;
    wanted.actors = reply->wanted->actors;
    wanted.dead_letters = reply->wanted->dead_letters;
    bsk_inspection_mail found;
    bsk_err err = bsk_inspection_gather(ctx, &wanted, &reply->arena, &found);
    if (err) return err;
    node->actors = found.actor_count;
    for (size_t i = 0; i < found.n_actors; i++)
        *(bsk_actor_stats_row *)bsk_note(reply, BSK_ACTOR_STATS_ROW) = *found.actors[i];
    for (size_t i = 0; i < found.n_dead_letters; i++)
        *(bsk_dead_letter_stats_row *)bsk_note(reply, BSK_DEAD_LETTER_STATS_ROW) =
            *found.dead_letters[i];
    return BSK_OK;
}

/* Counting actors takes time in proportion to them, so a survey of one address and later pages
 * skip it. */
static bsk_err survey_this_node(bsk_ctx *ctx, const bsk_stats_query *query,
                                bsk_stats_reply *reply) {
    const bsk_survey_mail *wanted = reply->wanted;
    bsk_err err = ask(ctx->rt, bsk_parent(ctx), BSK_MSG(bsk_stats_query, query), LOCAL_MS, reply);
    bsk_node_stats_row *node = err ? NULL : latest_node(reply);
    bool lists = wanted->actors || wanted->dead_letters;
    if (!node || (!lists && (wanted->address.len || wanted->after.len))) return err;
    return note_actors(ctx, reply, node);
}

static void survey_other_node(bsk_runtime *rt, bsk_node node, bsk_stats_reply *reply) {
    bsk_survey_mail routed = *reply->wanted;
    routed.routed = true;
    bsk_pid metrics;
    bsk_err err = bsk_find(rt, node, BSK_METRICS_NAME, REMOTE_MS, &metrics);
    if (!err) err = ask(rt, metrics, BSK_MSG(bsk_survey_mail, &routed), REMOTE_MS, reply);
    if (!err) return;
    bsk_node_stats_row *missing = bsk_note(reply, BSK_NODE_STATS_ROW);
    missing->node = node;
    missing->error = bsk_stats_reply_keep(reply, bsk_text(bsk_detail_of(err)));
}

static ProtobufCBinaryData name_of(bsk_stats_reply *reply, const bsk_member_list *members,
                                   bsk_node node) {
    const bsk_member_record *member = bsk_member_list_find(members, node);
    return member ? bsk_stats_reply_keep(reply, bsk_from_proto(member->name))
                  : (ProtobufCBinaryData){0};
}

static void survey_cluster(const bsk_bus *bus, const bsk_member_list *members,
                           bsk_stats_reply *reply) {
    bsk_node_stats_row *own = latest_node(reply);
    for (size_t i = 0; own && i < members->n_members; i++) {
        const bsk_member_record *member = members->members[i];
        if (member->node != bsk_this_node(bus->rt)) survey_other_node(bus->rt, member->node, reply);
        bsk_node_stats_row *node =
            member->node == bsk_this_node(bus->rt) ? own : latest_node(reply);
        if (!node) return;
        node->name = bsk_stats_reply_keep(reply, bsk_from_proto(member->name));
        node->url = bsk_stats_reply_keep(reply, bsk_from_proto(member->url));
    }
    size_t count;
    void **channels = bsk_stats_reply_rows(reply, BSK_CHANNEL_STATS_ROW, &count);
    for (size_t i = 0; i < count; i++) {
        bsk_channel_stats_row *channel = channels[i];
        bsk_bytes address = bsk_from_proto(channel->address);
        bsk_parsed_address parsed;
        if (!bsk_address_parse(address, false, &parsed) && parsed.kind != BSK_TOPIC)
            channel->owner = name_of(reply, members, bsk_channel_owner(bus->cluster, address).node);
    }
}

static bsk_err note_lapsed_nodes(bsk_store *store, const bsk_member_list *members,
                                 bsk_stats_reply *reply) {
    bsk_lapsed_member *latest;
    bsk_err err = bsk_lapsed_members_read(store, &reply->arena, &latest);
    for (const bsk_lapsed_member *each = latest; each; each = each->earlier) {
        if (bsk_lapsed_member_is_replaced(each, latest, members)) continue;
        bsk_node_stats_row *node = bsk_note(reply, BSK_NODE_STATS_ROW);
        node->node = each->record->node;
        node->name = each->record->name;
        node->url = each->record->url;
        node->error = bsk_to_proto(bsk_text("its lease ran out"));
        node->lapsed_ns = each->time_ns;
    }
    return err;
}

static bsk_err fail_survey(bsk_ctx *ctx, stats_collector *self, bsk_err err) {
    bsk_refuse(ctx, self->caller, err);
    self->unanswered = SIZE_MAX; /* so that late replies cannot bring it to 0 */
    return bsk_stop(ctx, bsk_self(ctx));
}

/* A channel flushes its counter deltas when it is queried or ends, so by now the metrics actor has
 * them all. */
static bsk_err finish_if_all_answered(bsk_ctx *ctx, stats_collector *self) {
    if (self->unanswered) return BSK_OK;
    const bsk_bus *bus = &self->bus;
    bsk_stats_reply *reply = self->reply;
    bool whole_bus = !reply->wanted->routed;
    bsk_err err = survey_this_node(ctx, &self->query, reply);
    reply->wall_ms = bsk_wall_ns(bus->rt) / BSK_MS_NS;
    if (!err && whole_bus && bus->store) err = bsk_survey_store(reply, bus->store);
    bsk_member_list *members =
        !err && whole_bus && bus->cluster ? bsk_cluster_member_list(bus->cluster) : NULL;
    if (members) survey_cluster(bus, members, reply);
    if (members && reply->wanted->lapsed_nodes)
        err = note_lapsed_nodes(bus->cluster->store, members, reply);
    bsk_release(members);
    if (!err && whole_bus && !reply->wanted->address.len) bsk_stats_reply_omit_idle(reply);
    bsk_stats_reply_send(ctx, self->caller, reply, err);
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err ask_channels(bsk_ctx *ctx, stats_collector *self) {
    bsk_bytes pids = bsk_buf_bytes(self->channels);
    for (size_t at = 0; at < pids.size; at += sizeof(bsk_pid)) {
        bsk_pid channel;
        memcpy(&channel, (const char *)pids.data + at, sizeof channel);
        bsk_err err =
            bsk_request(ctx, channel, BSK_MSG(bsk_stats_query, &self->query), LOCAL_MS, 0);
        if (err && err != BSK_ENOACTOR) return err;
        self->unanswered += !err;
    }
    return BSK_OK;
}

static bsk_err on_survey(bsk_ctx *ctx, stats_collector *self, const bsk_survey_mail *survey) {
    const bsk_allocator *mem = bsk_allocator_of(ctx->rt);
    self->caller = bsk_defer(ctx);
    void *wanted = NULL;
    bsk_err err = bsk_shared_new(mem, BSK_MSG(bsk_survey_mail, survey), &wanted);
    if (err) return fail_survey(ctx, self, err);
    self->query.wanted = wanted;
    if (!(self->reply = bsk_alloc(mem, sizeof *self->reply)))
        return fail_survey(ctx, self, bsk_no_memory());
    bsk_stats_reply_init(self->reply, mem, wanted);
    if (survey->channels) bsk_stats_reply_end_at(self->reply, bsk_buf_bytes(self->last));
    err = ask_channels(ctx, self);
    return err ? fail_survey(ctx, self, err) : finish_if_all_answered(ctx, self);
}

static bsk_err on_stats_reply(bsk_ctx *ctx, stats_collector *self,
                              const bsk_stats_reply_mail *answer) {
    void *shared = NULL;
    if (answer->n_channels &&
        bsk_shared_new(bsk_allocator_of(ctx->rt), BSK_MSG(bsk_stats_reply_mail, answer), &shared))
        self->reply->incomplete = true;
    if (shared) bsk_stats_reply_adopt(self->reply, shared);
    self->unanswered--;
    return finish_if_all_answered(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, stats_collector *self, const bsk_error *error) {
    if (error->code != BSK_ENOACTOR)
        return fail_survey(ctx, self, bsk_fail(error->code, "%s", error->text));
    self->unanswered--;
    return finish_if_all_answered(ctx, self);
}

BSK_ACTOR(bsk_stats_collector, stats_collector, (bsk_survey_mail, on_survey),
          (bsk_stats_reply_mail, on_stats_reply), (bsk_error, on_error));

bsk_err bsk_stats_collector_spawn(bsk_ctx *ctx, const bsk_bus *bus, bsk_page_channels page,
                                  bsk_pid *out) {
    stats_collector first = {.bus = *bus};
    bsk_err err = bsk_buf_new(bsk_allocator_of(ctx->rt), page.pids, &first.channels);
    if (!err) err = bsk_buf_new(bsk_allocator_of(ctx->rt), page.last, &first.last);
    if (!err)
        err =
            bsk_spawn_blocking(ctx, BSK_POOL_SURVEYS, BSK_STATE(bsk_stats_collector, &first), out);
    drop_stats_collector(&first);
    if (!err && (err = bsk_forward(ctx, *out))) bsk_stop(ctx, *out);
    return err;
}
