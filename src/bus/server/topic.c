/* Every topic of a bus, in one channel, so that a pattern's subscriber has one window.
 *
 * A batch goes at once to each subscriber with room. For the others it waits, and its ack with it,
 * which is what holds the publisher back. A subscriber that keeps a batch waiting longer than its
 * patience loses its whole backlog, and all that comes until it has worked off half its window. */
#include "bus/server/channel.h"

typedef struct {
    bsk_entry entry; /* by name */
    bsk_buf *address;
    size_t users;        /* its publishers, and its subscribers by name */
    bsk_buffer audience; /* every listener that it matches */
    uint64_t backlog;    /* messages of its present publishers that are held */
} topic;

/* A session's place in the order of addresses, by which surveys page. */
typedef struct {
    bsk_treap_node node; /* first, so that the two convert freely */
    const bsk_session *session;
} listing;

typedef struct {
    bsk_subscriber base;
    listing listed;
    bsk_buf *address;
    bsk_bytes pattern;
    topic *exact;  /* NULL for a pattern */
    bsk_item item; /* among the patterns */
    int64_t patience_ms;
    bsk_list backlog;
    bsk_item behind; /* among those with a backlog */
    bool losing;
    uint64_t lost;
} listener;

typedef struct {
    bsk_publisher base;
    listing listed;
    topic *topic;
    bsk_list held;
} speaker;

typedef struct held_batch held_batch;

typedef struct {
    bsk_item item;
    held_batch *held;
    listener *listener; /* NULL once it has been sent or lost */
} claim;

struct held_batch {
    bsk_item item;
    speaker *speaker; /* NULL once that has gone */
    bsk_buf *address;
    bsk_slice slice;
    uint64_t first;
    int64_t since_ms;
    size_t waiting;
    claim claims[];
};

typedef struct {
    bsk_channel base;
    bsk_table topics;
    bsk_treap by_address;
    bsk_list patterns, behind;
    size_t orphaned; /* the weight of held batches whose publishers have gone */
} exchange;

static listener **audience_of(const topic *of, size_t *count) {
    *count = of->audience.size / sizeof(listener *);
    return (void *)of->audience.data;
}

static void join(exchange *all, topic *joined, listener *joiner) {
    bsk_bytes pointer = {&joiner, sizeof(listener *)};
    bsk_channel_ok(&all->base, bsk_buffer_append(&joined->audience, all->base.mem, pointer));
}

static void leave(topic *left, const listener *leaver) {
    size_t count;
    listener **audience = audience_of(left, &count);
    for (size_t i = 0; i < count; i++) {
        if (audience[i] != leaver) continue;
        audience[i] = audience[count - 1];
        left->audience.size -= sizeof(listener *);
        return;
    }
}

static bsk_bytes name_in(const bsk_buf *address) {
    bsk_bytes text = bsk_buf_bytes(address);
    return (bsk_bytes){(const char *)text.data + strlen("topic:"), text.size - strlen("topic:")};
}

static topic *use_topic(exchange *all, bsk_buf *address) {
    topic *found = BSK_TABLE_FIND(&all->topics, name_in(address), topic);
    if (!found && (found = bsk_zalloc(all->base.mem, sizeof *found))) {
        found->address = bsk_buf_ref(address);
        bsk_table_add(&all->topics, all->base.mem, &found->entry, name_in(address));
        BSK_FOR_EACH (listener, each, &all->patterns, item)
            if (bsk_pattern_matches(each->pattern, found->entry.key)) join(all, found, each);
    }
    if (found) found->users++;
    return found;
}

static void release_topic(exchange *all, topic *used) {
    if (--used->users > 0) return;
    bsk_table_remove(&all->topics, all->base.mem, &used->entry);
    bsk_buffer_free(&used->audience, all->base.mem);
    bsk_buf_unref(used->address);
    bsk_free(all->base.mem, used);
}

static void subscribe(exchange *all, listener *added, bsk_buf *address, topic *exact) {
    added->address = bsk_buf_ref(address);
    added->pattern = name_in(address);
    added->exact = exact;
    if (exact) {
        join(all, exact, added);
        return;
    }
    bsk_list_append(&all->patterns, &added->item);
    BSK_FOR_EACH (topic, each, &all->topics.entries, entry.order)
        if (bsk_pattern_matches(added->pattern, each->entry.key)) join(all, each, added);
}

static listing *listing_of(bsk_session *session) {
    return session->consumes ? &((listener *)session)->listed : &((speaker *)session)->listed;
}

static const bsk_buf *address_of(const bsk_session *session) {
    return session->consumes ? ((const listener *)session)->address
                             : ((const speaker *)session)->topic->address;
}

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open) {
    exchange *all = (exchange *)channel;
    bsk_parsed_address parsed;
    bsk_buf *address;
    bsk_err err = bsk_address_parse(bsk_from_proto(open->address), open->consume, &parsed);
    if (!err) err = bsk_buf_new(channel->mem, bsk_from_proto(open->address), &address);
    if (err) return err;
    topic *exact = parsed.pattern ? NULL : use_topic(all, address);
    if (!exact && !(parsed.pattern && open->consume)) {
        err = bsk_no_memory();
    } else if (open->consume) {
        ((listener *)session)->patience_ms = bsk_time_or(open->patience_ms, 1000);
        subscribe(all, (listener *)session, address, exact);
    } else {
        ((speaker *)session)->topic = exact;
        ((speaker *)session)->base.topic = exact->address;
    }
    bsk_buf_unref(address);
    if (err) return err;
    listing_of(session)->session = session;
    bsk_treap_add(&all->by_address, &listing_of(session)->node, bsk_buf_bytes(address_of(session)));
    return BSK_OK;
}

static void hand_over(exchange *all, listener *to, bsk_buf *address, bsk_slice slice) {
    slice.count = (uint32_t)BSK_MIN(slice.count, to->base.allowance);
    bsk_deliver_mail deliver = {.slice = slice, .address = address, .attempt = 1};
    if (slice.count) bsk_subscriber_deliver(&all->base, &to->base, deliver);
}

static void lose(exchange *all, listener *loser, bsk_buf *address, bsk_slice slice) {
    if (!loser->base.allowance) return;
    loser->lost += slice.count;
    bsk_channel_count(&all->base, address, BSK_COUNT_LOST, slice.count);
}

static void release_claim(exchange *all, claim *done) {
    held_batch *held = done->held;
    listener *claimant = done->listener;
    done->listener = NULL;
    bsk_list_remove(&claimant->backlog, &done->item);
    if (!claimant->backlog.first) bsk_list_remove(&all->behind, &claimant->behind);
    if (--held->waiting > 0) return;
    if (held->speaker) {
        bsk_list_remove(&held->speaker->held, &held->item);
        held->speaker->topic->backlog -= held->slice.count;
        bsk_publisher_complete(&all->base, &held->speaker->base, held->first, held->slice,
                               BSK_PLAIN_ACK);
    } else {
        all->orphaned -= bsk_slice_weight(held->slice) + BSK_SLICE_COST;
    }
    bsk_batch_unref(held->slice.batch);
    bsk_buf_unref(held->address);
    bsk_free(all->base.mem, held);
}

static void lose_backlog(exchange *all, listener *loser) {
    loser->losing = true;
    BSK_FOR_EACH (claim, each, &loser->backlog, item) {
        lose(all, loser, each->held->address, each->held->slice);
        release_claim(all, each);
    }
}

/* What a publisher leaves behind is still sent, while that stays within one largest window. */
static void orphan(exchange *all, held_batch *held) {
    held->speaker->topic->backlog -= held->slice.count;
    held->speaker = NULL;
    all->orphaned += bsk_slice_weight(held->slice) + BSK_SLICE_COST;
    if (all->orphaned <= all->base.config.max_window) return;
    for (size_t i = 0, left = held->waiting; left > 0; i++) {
        if (!held->claims[i].listener) continue;
        left--;
        lose(all, held->claims[i].listener, held->address, held->slice);
        release_claim(all, &held->claims[i]);
    }
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    (void)close_mail;
    exchange *all = (exchange *)channel;
    bsk_treap_remove(&all->by_address, &listing_of(session)->node);
    if (!session->consumes) {
        speaker *gone = (speaker *)session;
        BSK_FOR_EACH (held_batch, held, &gone->held, item) orphan(all, held);
        release_topic(all, gone->topic);
        return;
    }
    listener *gone = (listener *)session;
    lose_backlog(all, gone);
    if (gone->exact) {
        leave(gone->exact, gone);
        release_topic(all, gone->exact);
    } else {
        bsk_list_remove(&all->patterns, &gone->item);
        BSK_FOR_EACH (topic, each, &all->topics.entries, entry.order) leave(each, gone);
    }
    bsk_buf_unref(gone->address);
}

static held_batch *hold(exchange *all, speaker *from, const bsk_publish_mail *publish,
                        size_t claims) {
    held_batch *held = bsk_channel_alloc(&all->base, sizeof *held + claims * sizeof(claim));
    if (!held) return NULL;
    held->speaker = from;
    held->address = bsk_buf_ref(from->topic->address);
    held->slice = publish->slice;
    held->first = publish->first;
    held->since_ms = all->base.now_ms;
    bsk_batch_ref(held->slice.batch);
    bsk_list_append(&from->held, &held->item);
    from->topic->backlog += held->slice.count;
    return held;
}

static void add_claim(exchange *all, held_batch *held, listener *claimant) {
    claim *added = &held->claims[held->waiting++];
    *added = (claim){.held = held, .listener = claimant};
    if (!claimant->backlog.first) bsk_list_append(&all->behind, &claimant->behind);
    bsk_list_append(&claimant->backlog, &added->item);
    bsk_channel_wake_by(&all->base, bsk_later(held->since_ms, claimant->patience_ms, 1));
}

static bool can_take(const listener *taker) {
    return !taker->base.allowance || bsk_subscriber_has_room(&taker->base);
}

static void publish(bsk_channel *channel, bsk_publisher *publisher, const bsk_publish_mail *mail) {
    exchange *all = (exchange *)channel;
    speaker *from = (speaker *)publisher;
    if (mail->call || channel->draining) {
        const char *reason = mail->call ? "only a queue takes calls" : "the bus is shutting down";
        bsk_publisher_complete(channel, publisher, mail->first, mail->slice, BSK_FAILURE(reason));
        return;
    }
    if (!mail->error) bsk_channel_count_published(channel, from->topic->address, mail->slice);
    size_t count;
    listener **audience = audience_of(from->topic, &count);
    held_batch *held = NULL;
    for (size_t i = 0; i < count; i++) {
        listener *to = audience[i];
        bool at_once = !to->backlog.first && can_take(to);
        if (!at_once && to->patience_ms == 0 && !mail->error) to->losing = true;
        if (mail->error)
            bsk_subscriber_send_published_errors(channel, &to->base, from->topic->address,
                                                 mail->slice);
        else if (to->losing) lose(all, to, from->topic->address, mail->slice);
        else if (at_once) hand_over(all, to, from->topic->address, mail->slice);
        else if (held || (held = hold(all, from, mail, count - i))) add_claim(all, held, to);
    }
    if (!held) bsk_publisher_complete(channel, publisher, mail->first, mail->slice, BSK_PLAIN_ACK);
}

static void settle(bsk_channel *channel, bsk_subscriber *subscriber, const bsk_settle_mail *mail) {
    exchange *all = (exchange *)channel;
    listener *from = (listener *)subscriber;
    if (subscriber->unfreed <= subscriber->session.window / 2) from->losing = false;
    if (from->lost && !from->losing) {
        bsk_subscriber_send_error(channel, subscriber, BSK_MESSAGES_LOST, from->lost,
                                  (bsk_bytes){0}, (bsk_bytes){0});
        from->lost = 0;
    }
    BSK_FOR_EACH (claim, each, &from->backlog, item) {
        if (!can_take(from)) break;
        hand_over(all, from, each->held->address, each->held->slice);
        release_claim(all, each);
    }
    bsk_subscriber_confirm(channel, subscriber, mail->serial);
}

static void fill_progress(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    (void)channel;
    const speaker *asker = (speaker *)to;
    size_t count;
    audience_of(asker->topic, &count);
    progress->consumers = (uint32_t)count;
    progress->backlog = asker->topic->backlog;
}

static void note_session(void *found, const bsk_treap_node *node) {
    const bsk_session *session = ((const listing *)node)->session;
    bsk_note_session(found, address_of(session), session);
    if (session->consumes || !((const speaker *)session)->held.first) return;
    bsk_channel_stats_row *row = bsk_note_channel(found, node->key);
    BSK_FOR_EACH (held_batch, held, &((const speaker *)session)->held, item)
        row->backlog += held->slice.count;
}

static void stats_query(bsk_channel *channel, bsk_stats_reply *found) {
    const bsk_treap *sessions = &((exchange *)channel)->by_address;
    bsk_stats_reply_end_at(found, bsk_walk_page(sessions, found->wanted, note_session, found));
}

static void wake(bsk_channel *channel) {
    exchange *all = (exchange *)channel;
    BSK_FOR_EACH (listener, each, &all->behind, behind) {
        const claim *oldest = BSK_OWNER(each->backlog.first, claim, item);
        int64_t limit_ms = bsk_later(oldest->held->since_ms, each->patience_ms, 1);
        if (channel->now_ms >= limit_ms) lose_backlog(all, each);
        else bsk_channel_wake_by(channel, limit_ms);
    }
}

static bool advance(bsk_channel *channel) {
    return ((exchange *)channel)->behind.first;
}

const bsk_channel_ops bsk_topic_ops = {
    .size = sizeof(exchange),
    .publisher_size = sizeof(speaker),
    .subscriber_size = sizeof(listener),
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .settle = settle,
    .fill_progress = fill_progress,
    .stats_query = stats_query,
    .wake = wake,
    .advance = advance,
};
