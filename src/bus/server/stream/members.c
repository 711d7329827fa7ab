/* A group's consumers: their policy, their confirmations, and the stored list of them, by which a
 * group that has just been loaded knows whom to wait for. */
#include "bus/server/stream/group.h"

#include "busker/v1/store.pb-c.h"

static bsk_group *group_of(const bsk_member *member) {
    return BSK_CONTAINER(member->consumer.tracker, bsk_group, tracker);
}

static bsk_err adopt_policy(bsk_group *group, const bsk_open_mail *open) {
    if (open->ordered && !group->tracker.ordered) {
        if (group->tracker.consumer_count)
            return bsk_fail(BSK_EINVAL, "the group's other consumers do not use order by key");
        if (group->retries.count)
            return bsk_fail(
                BSK_EINVAL,
                "order by key cannot begin while %ju of the group's messages wait for a "
                "retry: let them finish first",
                (uintmax_t)group->retries.count);
        /* While it still waits for its consumers, it has handed nothing out. */
        if (!group->tracker.awaited) bsk_group_reset(group, BSK_OK, "");
        group->tracker.ordered = true;
    }
    group->retry = (bsk_backoff){BSK_OR(open->attempts, group->retry.attempts),
                                 BSK_OR(open->backoff_ms, group->retry.first_ms),
                                 BSK_OR(open->max_backoff_ms, group->retry.max_ms)};
    return BSK_OK;
}

/* Each load of a stream has an actor of its own. */
static uint64_t load_id_of(bsk_group *group) {
    bsk_pid self = bsk_group_channel(group)->ctx->self;
    return self.node ^ self.id;
}

/* Whether the consumer has messages from an earlier load that the store lacked at this one. The
 * store has then been replaced by an older copy, and those offsets stand for other messages. */
static bool claims_lost_messages(bsk_group *group, const bsk_open_mail *open) {
    if (!open->load_id || open->load_id == load_id_of(group)) return false;
    for (size_t i = 0; i + BSK_CLAIM_NUMBERS <= open->n_claims; i += BSK_CLAIM_NUMBERS) {
        bsk_claim run;
        memcpy(&run, open->claims + i, sizeof run);
        if (!run.source && run.offset + run.count > group->end_at_load) return true;
    }
    return false;
}

static void suspend_until_next_write(bsk_group *group, bsk_member *member) {
    member->consumer.suspended = group->has_suspended = true;
    member->admitting = bsk_next_write(&group->writes);
    bsk_group_changed(group);
}

bsk_err bsk_member_open(bsk_group *group, bsk_member *member, const bsk_open_mail *open,
                        bsk_opened_mail *answer) {
    /* A consumer that only comes back must not undo what a later one has set. */
    bool same_group =
        open->generation == group->generation && open->identity == group->cursor.stream->identity;
    bsk_err err = same_group && !open->ordered ? BSK_OK : adopt_policy(group, open);
    if (err) return err;
    suspend_until_next_write(group, member);
    answer->generation = group->generation;
    answer->load_id = load_id_of(group);
    bool claims_stand = same_group && !claims_lost_messages(group, open);
    bsk_ack_tracker_join(&group->tracker, &member->consumer, open, claims_stand, answer);
    return BSK_OK;
}

void bsk_member_close(bsk_member *member, const bsk_close_mail *close_mail) {
    bsk_cursor_wake(&group_of(member)->cursor);
    bsk_ack_tracker_leave(&member->consumer, close_mail);
}

static bool ends_drain(const bsk_tracked_consumer *consumer, const bsk_settle_mail *settle) {
    return consumer->credit_to <= consumer->taken && settle->credit_to > settle->taken;
}

void bsk_member_settle(bsk_member *member, const bsk_settle_mail *settle) {
    bsk_group *group = group_of(member);
    bsk_stream *stream = group->cursor.stream;
    /* While the consumer drained, another node may have taken the group and stored acks. Only a
     * write can show that this node is still the owner. */
    if (stream->base.config.cluster && ends_drain(&member->consumer, settle))
        suspend_until_next_write(group, member);
    bsk_ack_tracker_settle(&member->consumer, settle);
    bsk_cursor_wake(&group->cursor);
    if (!settle->serial) return;
    bool all_written =
        !group->retries.lookups.first && !bsk_list_has(&stream->dirty_rows, &group->row.dirty);
    if (all_written && bsk_row_is_stored(stream, &group->row)) {
        bsk_subscriber_confirm(&stream->base, &member->consumer.base, settle->serial);
        return;
    }
    member->wanted = settle->serial;
    member->lookups = group->retries.lookups_begun;
    if (all_written) member->writing = settle->serial;
}

void bsk_member_apply_verdict(bsk_member *member, const bsk_verdict_mail *verdict) {
    bsk_ack_tracker_apply_verdict(&member->consumer, verdict);
    bsk_cursor_wake(&group_of(member)->cursor);
}

/* A stream that drains hands out nothing more, so its successor need not wait for a consumer that
 * has nothing in hand. */
static bool must_be_listed(const bsk_tracked_consumer *consumer) {
    return !consumer->tracker->channel->draining || consumer->live || consumer->claimed;
}

/* One that need no longer be listed counts as having departed. */
static void note_who_is_done(bsk_group *group) {
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item) {
        if (member->is_done || must_be_listed(&member->consumer)) continue;
        member->is_done = true;
        group->tracker.arrivals_and_departures++;
    }
}

/* A store that takes no writes must not stop the consumers. */
void bsk_members_admit(bsk_group *group) {
    bsk_stream *stream = group->cursor.stream;
    if (stream->base.draining) note_who_is_done(group);
    if (group->consumers_written != group->tracker.arrivals_and_departures && !group->removed)
        bsk_row_changed(stream, &group->row);
    if (!group->has_suspended) return;
    group->has_suspended = false;
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item) {
        member->consumer.suspended &=
            group->writes.stored < member->admitting && !stream->refusal.code;
        group->has_suspended |= member->consumer.suspended;
        bsk_ack_tracker_update_room(&member->consumer);
    }
}

static void list_consumer(Busker__V1__ConsumersRow *row, uint64_t id, bsk_node node) {
    row->ids[row->n_ids++] = id;
    row->nodes[row->n_nodes++] = node;
}

static void write_consumers(bsk_group *group) {
    const bsk_ack_tracker *tracker = &group->tracker;
    bsk_channel *channel = tracker->channel;
    size_t most = tracker->consumer_count + 1;
    for (const bsk_item *item = tracker->absent.first; item; item = item->next) most++;
    Busker__V1__ConsumersRow row = BUSKER__V1__CONSUMERS_ROW__INIT;
    if (!(row.ids = bsk_channel_alloc(channel, 2 * most * sizeof *row.ids))) return;
    row.nodes = row.ids + most;
    bsk_node own = channel->ctx->self.node;
    BSK_FOR_EACH (bsk_tracked_consumer, each, &tracker->consumers, item)
        if (must_be_listed(each))
            list_consumer(&row, each->id, each->base.session.client.node == own ? own : 0);
    BSK_FOR_EACH (bsk_absent_consumer, each, &tracker->absent, item)
        if (each->spans.first || each->awaited) list_consumer(&row, each->id, each->node);
    if (tracker->awaited_in_vain || bsk_group_has_suspects(group)) list_consumer(&row, 0, 0);
    bsk_pending_key key = bsk_pending_key_of(&group->prefix, BSK_ROW_CONSUMERS, 0, NULL);
    bsk_group_set_pending(group, &key, row.n_ids ? &row.base : NULL);
    bsk_free(channel->mem, row.ids);
}

void bsk_members_write(bsk_group *group) {
    if (group->consumers_written != group->tracker.arrivals_and_departures) write_consumers(group);
    group->consumers_written = group->tracker.arrivals_and_departures;
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item)
        if (member->lookups <= bsk_lookups_done(&group->retries)) member->writing = member->wanted;
}

void bsk_members_stored(bsk_group *group) {
    BSK_FOR_EACH (bsk_member, member, &group->tracker.consumers, consumer.item) {
        bsk_subscriber_confirm(bsk_group_channel(group), &member->consumer.base, member->writing);
        if (member->wanted == member->writing) member->wanted = 0;
        member->writing = 0;
    }
}
