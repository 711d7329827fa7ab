/* Every topic of a bus, in one channel, so that a pattern's subscriber has one window.
 *
 * A batch goes at once to each subscriber with room. For the others it waits, and its ack with it,
 * which is what holds the publisher back. A subscriber that keeps a batch waiting longer than its
 * patience loses its whole backlog, and all that comes until it has worked off half its window.
 * Each subscriber gets messages in the order in which they arrived here, whatever their topics. */
#include "bus/server/published_errors.h"
#include "bus/server/topic_merge.h"

#define SHUTTING_DOWN "the bus is shutting down"

enum { DEFAULT_PATIENCE_MS = 1000, RUNS_AT_ONCE = 32 };

typedef struct {
    bsk_entry entry; /* by name */
    bsk_buf *address;
    size_t users;           /* its publishers, and its subscribers by name */
    bsk_buffer subscribers; /* pointers to the subscribers that it matches */
    uint64_t backlog;       /* messages of its present publishers that are held */
    bsk_counter_hint counters;
} topic;

/* A session's place in the index by address, through which statistics are paged. */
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
    bool takes_merged;
    bsk_merged_delivery merged;
    bsk_item merging; /* among those whose `merged` may have messages */
} subscriber;

typedef struct {
    bsk_publisher base;
    listing listed;
    topic *topic;
    bsk_list held;
} publisher;

typedef struct held_batch held_batch;

typedef struct {
    bsk_item item;
    held_batch *held;
    subscriber *to; /* NULL once it has been sent or lost */
} backlog_entry;

struct held_batch {
    bsk_item item;
    publisher *from; /* NULL once the publisher has gone */
    bsk_buf *address;
    bsk_slice slice;
    uint64_t first;
    int64_t since_ms;
    bool bundled;
    size_t waiting;
    backlog_entry entries[];
};

typedef struct {
    bsk_channel base;
    bsk_table topics;
    bsk_treap by_address;
    bsk_list patterns, behind, merging;
    size_t orphaned; /* the weight of held batches whose publishers have gone */
} topic_router;

static subscriber **subscribers_of(const topic *of, size_t *count) {
    *count = of->subscribers.size / sizeof(subscriber *);
    return (void *)of->subscribers.data;
}

static void join(topic_router *router, topic *joined, subscriber *added) {
    bsk_bytes pointer = {&added, sizeof(subscriber *)};
    bsk_channel_ok(&router->base,
                   bsk_buffer_append(&joined->subscribers, router->base.mem, pointer));
}

static void leave(topic *left, const subscriber *gone) {
    size_t count;
    subscriber **subscribers = subscribers_of(left, &count);
    for (size_t i = 0; i < count; i++) {
        if (subscribers[i] != gone) continue;
        subscribers[i] = subscribers[count - 1];
        left->subscribers.size -= sizeof(subscriber *);
        return;
    }
}

static bsk_bytes name_in(const bsk_buf *address) {
    bsk_bytes text = bsk_buf_bytes(address);
    return (bsk_bytes){(const char *)text.data + strlen("topic:"), text.size - strlen("topic:")};
}

static topic *use_topic(topic_router *router, bsk_buf *address) {
    topic *found = BSK_TABLE_FIND(&router->topics, name_in(address), topic);
    if (!found && (found = bsk_zalloc(router->base.mem, sizeof *found))) {
        found->address = bsk_buf_ref(address);
        bsk_table_add(&router->topics, router->base.mem, &found->entry, name_in(address));
        BSK_FOR_EACH (subscriber, each, &router->patterns, item)
            if (bsk_pattern_matches(each->pattern, found->entry.key)) join(router, found, each);
    }
    if (found) found->users++;
    return found;
}

static void release_topic(topic_router *router, topic *used) {
    if (--used->users > 0) return;
    bsk_table_remove(&router->topics, router->base.mem, &used->entry);
    bsk_buffer_free(&used->subscribers, router->base.mem);
    bsk_buf_unref(used->address);
    bsk_free(router->base.mem, used);
}

static void subscribe(topic_router *router, subscriber *added, bsk_buf *address, topic *exact) {
    added->address = bsk_buf_ref(address);
    added->pattern = name_in(address);
    added->exact = exact;
    if (exact) {
        join(router, exact, added);
        return;
    }
    bsk_list_append(&router->patterns, &added->item);
    BSK_FOR_EACH (topic, each, &router->topics.entries, entry.order)
        if (bsk_pattern_matches(added->pattern, each->entry.key)) join(router, each, added);
}

static listing *listing_of(bsk_session *session) {
    return session->consumes ? &((subscriber *)session)->listed : &((publisher *)session)->listed;
}

static const bsk_buf *address_of(const bsk_session *session) {
    return session->consumes ? ((const subscriber *)session)->address
                             : ((const publisher *)session)->topic->address;
}

static bsk_err open_session(bsk_channel *channel, bsk_session *session, const bsk_open_mail *open,
                            bsk_opened_mail *answer) {
    answer->takes_bundles = true;
    topic_router *router = (topic_router *)channel;
    bsk_parsed_address parsed;
    bsk_buf *address;
    bsk_err err = bsk_address_parse(bsk_from_proto(open->address), open->consume, &parsed);
    if (!err) err = bsk_buf_new(channel->mem, bsk_from_proto(open->address), &address);
    if (err) return err;
    topic *exact = parsed.pattern ? NULL : use_topic(router, address);
    if (!exact && !(parsed.pattern && open->consume)) {
        err = bsk_no_memory();
    } else if (open->consume) {
        ((subscriber *)session)->patience_ms = bsk_time_or(open->patience_ms, DEFAULT_PATIENCE_MS);
        ((subscriber *)session)->takes_merged =
            open->takes_addresses && (!open->routed || open->relays_addresses) && !open->has_limit;
        subscribe(router, (subscriber *)session, address, exact);
    } else {
        ((publisher *)session)->topic = exact;
        ((publisher *)session)->base.topic = exact->address;
    }
    bsk_buf_unref(address);
    if (err) return err;
    listing_of(session)->session = session;
    bsk_treap_add(&router->by_address, &listing_of(session)->node,
                  bsk_buf_bytes(address_of(session)));
    return BSK_OK;
}

static void deliver_slice(topic_router *router, subscriber *to, bsk_buf *address, bsk_slice slice) {
    if (to->merged.messages.count) bsk_merged_send(&router->base, &to->base, &to->merged);
    slice.count = (uint32_t)BSK_MIN(slice.count, to->base.messages_left);
    bsk_deliver_mail deliver = {.slice = slice, .address = address, .attempt = 1};
    if (slice.count) bsk_subscriber_deliver(&router->base, &to->base, deliver);
}

/* The handler ends with send_merged. */
static void merge_slice(topic_router *router, subscriber *to, bsk_buf *address, bsk_slice slice) {
    if (!bsk_list_has(&router->merging, &to->merging))
        bsk_list_append(&router->merging, &to->merging);
    bsk_merged_add(&router->base, &to->base, &to->merged, address, slice);
}

static void send_merged(topic_router *router) {
    BSK_FOR_EACH (subscriber, each, &router->merging, merging) {
        bsk_list_remove(&router->merging, &each->merging);
        bsk_merged_send(&router->base, &each->base, &each->merged);
    }
}

static void lose(topic_router *router, subscriber *slow, bsk_buf *address, bsk_slice slice) {
    if (!slow->base.messages_left) return;
    slow->lost += slice.count;
    bsk_channel_count(&router->base, address, BSK_COUNT_LOST, slice.count);
}

static void remove_from_backlog(topic_router *router, backlog_entry *done) {
    held_batch *held = done->held;
    subscriber *to = done->to;
    done->to = NULL;
    bsk_list_remove(&to->backlog, &done->item);
    if (!to->backlog.first) bsk_list_remove(&router->behind, &to->behind);
    if (--held->waiting > 0) return;
    if (held->from) {
        bsk_list_remove(&held->from->held, &held->item);
        held->from->topic->backlog -= held->slice.count;
        bsk_publisher_complete(&router->base, &held->from->base, held->first, held->slice,
                               BSK_PLAIN_ACK);
    } else {
        router->orphaned -= bsk_slice_weight(held->slice) + BSK_SLICE_COST;
    }
    bsk_batch_unref(held->slice.batch);
    bsk_buf_unref(held->address);
    bsk_free(router->base.mem, held);
}

static void lose_backlog(topic_router *router, subscriber *slow) {
    slow->losing = true;
    BSK_FOR_EACH (backlog_entry, each, &slow->backlog, item) {
        lose(router, slow, each->held->address, each->held->slice);
        remove_from_backlog(router, each);
    }
}

/* A closed publisher's held batches are still delivered, while all such batches together fit in one
 * max_window. */
static void orphan(topic_router *router, held_batch *held) {
    held->from->topic->backlog -= held->slice.count;
    held->from = NULL;
    router->orphaned += bsk_slice_weight(held->slice) + BSK_SLICE_COST;
    if (router->orphaned <= router->base.config.max_window) return;
    for (size_t i = 0, left = held->waiting; left > 0; i++) {
        if (!held->entries[i].to) continue;
        left--;
        lose(router, held->entries[i].to, held->address, held->slice);
        remove_from_backlog(router, &held->entries[i]);
    }
}

static void close_session(bsk_channel *channel, bsk_session *session,
                          const bsk_close_mail *close_mail) {
    (void)close_mail;
    topic_router *router = (topic_router *)channel;
    bsk_treap_remove(&router->by_address, &listing_of(session)->node);
    if (!session->consumes) {
        publisher *gone = (publisher *)session;
        BSK_FOR_EACH (held_batch, held, &gone->held, item) orphan(router, held);
        release_topic(router, gone->topic);
        return;
    }
    subscriber *gone = (subscriber *)session;
    lose_backlog(router, gone);
    if (gone->exact) {
        leave(gone->exact, gone);
        release_topic(router, gone->exact);
    } else {
        bsk_list_remove(&router->patterns, &gone->item);
        BSK_FOR_EACH (topic, each, &router->topics.entries, entry.order) leave(each, gone);
    }
    bsk_buf_unref(gone->address);
}

/* One publisher's messages, as they arrive: a Publish, or a run of a Bundle. */
typedef struct {
    publisher *from;
    bsk_slice slice;
    uint64_t first;
    bool bundled;
    bsk_batch *copy; /* if it has been detached; the caller drops it */
} arrival;

/* Copies a run out of its bundle, all of which would otherwise be kept for as long as the run. */
static bool detach(topic_router *router, arrival *run) {
    if (!run->bundled || run->copy) return true;
    if (!bsk_channel_ok(&router->base, bsk_slice_copy(run->slice, &run->copy))) return false;
    bsk_batch_set_producer(run->copy, run->from->base.name);
    run->slice = bsk_whole(run->copy);
    return true;
}

static held_batch *hold(topic_router *router, arrival *arrived, size_t entries) {
    if (!detach(router, arrived)) return NULL;
    publisher *from = arrived->from;
    held_batch *held =
        bsk_channel_alloc(&router->base, sizeof *held + entries * sizeof(backlog_entry));
    if (!held) return NULL;
    held->from = from;
    held->address = bsk_buf_ref(from->topic->address);
    held->slice = arrived->slice;
    held->first = arrived->first;
    held->bundled = arrived->bundled;
    held->since_ms = router->base.now_ms;
    bsk_batch_ref(held->slice.batch);
    bsk_list_append(&from->held, &held->item);
    from->topic->backlog += held->slice.count;
    return held;
}

static void add_to_backlog(topic_router *router, held_batch *held, subscriber *to) {
    backlog_entry *added = &held->entries[held->waiting++];
    *added = (backlog_entry){.held = held, .to = to};
    if (!to->backlog.first) bsk_list_append(&router->behind, &to->behind);
    bsk_list_append(&to->backlog, &added->item);
    bsk_channel_wake_by(&router->base, bsk_later(held->since_ms, to->patience_ms, 1));
}

static bool can_take(const subscriber *to) {
    return !to->base.messages_left ||
           to->base.window_used + bsk_merged_weight(&to->merged) < to->base.session.window;
}

/* Returns false if the messages are held for a subscriber. */
static bool fan_out(topic_router *router, arrival *arrived) {
    bsk_buf *address = arrived->from->topic->address;
    bsk_counter_deltas_expect(&router->base.counter_deltas, router->base.mem, address,
                              &arrived->from->topic->counters);
    bsk_channel_count_published(&router->base, address, arrived->slice);
    size_t count;
    subscriber **subscribers = subscribers_of(arrived->from->topic, &count);
    held_batch *held = NULL;
    for (size_t i = 0; i < count; i++) {
        subscriber *to = subscribers[i];
        bool at_once = !to->backlog.first && can_take(to);
        if (!at_once && to->patience_ms == 0) to->losing = true;
        if (to->losing) {
            lose(router, to, address, arrived->slice);
        } else if (!at_once) {
            if (held || (held = hold(router, arrived, count - i))) add_to_backlog(router, held, to);
        } else if (arrived->bundled && to->takes_merged) {
            merge_slice(router, to, address, arrived->slice);
        } else if (detach(router, arrived)) {
            deliver_slice(router, to, address, arrived->slice);
        }
    }
    return !held;
}

static void publish(bsk_channel *channel, bsk_publisher *base, const bsk_publish_mail *mail) {
    topic_router *router = (topic_router *)channel;
    publisher *from = (publisher *)base;
    if (mail->call || channel->draining) {
        const char *reason = mail->call ? "only a queue takes calls" : SHUTTING_DOWN;
        bsk_publisher_complete(channel, base, mail->first, mail->slice, BSK_FAILURE(reason));
        return;
    }
    if (mail->error) {
        bsk_errors_publish(channel, base, mail);
        return;
    }
    if (fan_out(router, &(arrival){from, mail->slice, .first = mail->first}))
        bsk_publisher_complete(channel, base, mail->first, mail->slice, BSK_PLAIN_ACK);
}

/* Returns whether the Receipt acks it. */
static bool publish_run(topic_router *router, arrival *run) {
    bsk_channel *channel = &router->base;
    bsk_publisher *from = &run->from->base;
    /* A name and a largest payload belong to a whole batch. */
    bool needs_own_batch =
        from->name || run->slice.batch->largest_payload > channel->config.max_payload;
    if (needs_own_batch && !detach(router, run)) return false;
    const char *invalid =
        channel->draining
            ? SHUTTING_DOWN
            : bsk_publish_invalid_reason(channel, from, &(bsk_publish_mail){.slice = run->slice});
    if (!invalid && fan_out(router, run)) return true;
    from->unsettled += bsk_slice_weight(run->slice);
    if (invalid)
        bsk_publisher_complete(channel, from, run->first, run->slice, BSK_FAILURE(invalid));
    return false;
}

/* Reads the next runs, and finds their publishers: NULL for one with no session. A bundle speaks
 * only for sessions on its own link, whose rights were checked when they opened.
 *
 * With many topics, waiting for memory is most of a run's cost. So each loop begins the loads that
 * the next one needs, for all the runs at once. */
static size_t read_runs(bsk_channel *channel, bsk_reader *wire, bsk_run *runs, publisher **from) {
    bsk_pid client = bsk_sender(channel->ctx);
    size_t count = 0;
    for (; count < RUNS_AT_ONCE && bsk_read_run(wire, &runs[count]); count++) {
        client.id = runs[count].actor;
        bsk_table_prefetch(&channel->sessions, BSK_KEY(client));
    }
    for (size_t i = 0; i < count; i++) {
        client.id = runs[i].actor;
        bsk_session *session = BSK_TABLE_FIND(&channel->sessions, BSK_KEY(client), bsk_session);
        from[i] = session && !session->consumes ? (publisher *)session : NULL;
        if (!from[i]) continue;
        __builtin_prefetch(&from[i]->base.name);
        __builtin_prefetch(&from[i]->topic);
    }
    for (size_t i = 0; i < count; i++) {
        if (!from[i]) continue;
        __builtin_prefetch(from[i]->topic->address);
        __builtin_prefetch(from[i]->topic->subscribers.data);
        __builtin_prefetch(from[i]->topic->counters.delta);
    }
    return count;
}

static void publish_runs(topic_router *router, const bsk_bundle_mail *bundle,
                         bsk_buffer *unsettled) {
    bsk_channel *channel = &router->base;
    bsk_batch *batch = bundle->slice.batch;
    /* A batch from another node was decoded for this handler, so nobody shares it. */
    bool lacks_sender = bsk_sender(channel->ctx).node != channel->ctx->self.node;
    if (lacks_sender) bsk_batch_set_producer(batch, NULL);
    bsk_reader wire = bsk_reader_of(bsk_buf_bytes(bundle->runs));
    bsk_run runs[RUNS_AT_ONCE];
    publisher *from[RUNS_AT_ONCE];
    uint32_t index = 0, at = 0;
    for (size_t count; !channel->err && (count = read_runs(channel, &wire, runs, from));) {
        for (size_t i = 0; i < count; i++, index++) {
            arrival run = {from[i], bsk_subslice(bundle->slice, at, runs[i].count), runs[i].first,
                           .bundled = true};
            at += run.slice.count;
            if (run.from && lacks_sender) {
                memcpy(batch->sender, run.from->base.session.sender, sizeof batch->sender);
                lacks_sender = false;
            }
            if (!run.from || !publish_run(router, &run))
                bsk_channel_ok(channel, bsk_buffer_append(unsettled, channel->mem, BSK_KEY(index)));
            bsk_batch_unref(run.copy);
        }
    }
}

static void receive(bsk_channel *channel, bsk_msg mail) {
    const bsk_bundle_mail *bundle = BSK_AS(bsk_bundle_mail, mail);
    if (!bundle) return;
    bsk_buffer unsettled = {0};
    publish_runs((topic_router *)channel, bundle, &unsettled);
    send_merged((topic_router *)channel);
    bsk_receipt_mail receipt = BUSKER__V1__RECEIPT__INIT;
    receipt.serial = bundle->serial;
    receipt.unsettled_runs = (void *)unsettled.data;
    receipt.n_unsettled_runs = unsettled.size / sizeof(uint32_t);
    bsk_ctx *ctx = channel->ctx;
    bsk_err err = channel->err ? BSK_OK
                               : bsk_send_exempt(ctx, bsk_self(ctx), bsk_sender(ctx),
                                                 BSK_MSG(bsk_receipt_mail, &receipt));
    /* Any other failure is the sender's fault, and must not end everybody's topics. */
    if (err == BSK_ENOMEM) bsk_channel_ok(channel, err);
    bsk_buffer_free(&unsettled, channel->mem);
}

static bsk_subscriber **subscribers_of_publisher(const bsk_publisher *from, size_t *count) {
    return (bsk_subscriber **)subscribers_of(((const publisher *)from)->topic, count);
}

static void settle(bsk_channel *channel, bsk_subscriber *base, const bsk_settle_mail *mail) {
    topic_router *router = (topic_router *)channel;
    subscriber *from = (subscriber *)base;
    if (base->window_used <= base->session.window / 2) from->losing = false;
    if (from->lost && !from->losing) {
        bsk_subscriber_send_error(channel, base, BSK_MESSAGES_LOST, from->lost, (bsk_bytes){0},
                                  (bsk_bytes){0});
        from->lost = 0;
    }
    BSK_FOR_EACH (backlog_entry, each, &from->backlog, item) {
        if (!can_take(from)) break;
        const held_batch *held = each->held;
        if (held->bundled && from->takes_merged)
            merge_slice(router, from, held->address, held->slice);
        else deliver_slice(router, from, held->address, held->slice);
        remove_from_backlog(router, each);
    }
    send_merged(router);
    bsk_subscriber_confirm(channel, base, mail->serial);
}

static void fill_progress(bsk_channel *channel, bsk_publisher *to, bsk_progress_mail *progress) {
    (void)channel;
    const publisher *from = (publisher *)to;
    size_t count;
    subscribers_of(from->topic, &count);
    progress->consumers = (uint32_t)count;
    progress->backlog = from->topic->backlog;
}

static void note_session(void *found, const bsk_treap_node *node) {
    const bsk_session *session = ((const listing *)node)->session;
    bsk_note_session(found, address_of(session), session);
    if (session->consumes || !((const publisher *)session)->held.first) return;
    bsk_channel_stats_row *row = bsk_note_channel(found, node->key);
    BSK_FOR_EACH (held_batch, held, &((const publisher *)session)->held, item)
        row->backlog += held->slice.count;
}

static void stats_query(bsk_channel *channel, bsk_stats_reply *found) {
    const bsk_treap *sessions = &((topic_router *)channel)->by_address;
    bsk_stats_reply_end_at(found, bsk_walk_page(sessions, found->wanted, note_session, found));
}

static void wake(bsk_channel *channel) {
    topic_router *router = (topic_router *)channel;
    BSK_FOR_EACH (subscriber, each, &router->behind, behind) {
        const backlog_entry *oldest = BSK_OWNER(each->backlog.first, backlog_entry, item);
        int64_t limit_ms = bsk_later(oldest->held->since_ms, each->patience_ms, 1);
        if (channel->now_ms >= limit_ms) lose_backlog(router, each);
        else bsk_channel_wake_by(channel, limit_ms);
    }
}

static bool advance(bsk_channel *channel) {
    return ((topic_router *)channel)->behind.first;
}

const bsk_channel_ops bsk_topic_ops = {
    .size = sizeof(topic_router),
    .publisher_size = sizeof(publisher),
    .subscriber_size = sizeof(subscriber),
    .open = open_session,
    .close = close_session,
    .publish = publish,
    .receive = receive,
    .settle = settle,
    .fill_progress = fill_progress,
    .stats_query = stats_query,
    .subscribers_of = subscribers_of_publisher,
    .wake = wake,
    .advance = advance,
};
