#include "bus/server/metrics.h"

#include "actor/internal.h"
#include "bus/server/counter_deltas.h"
#include "cluster/cluster.h"

enum { RATE_WINDOW_MS = 5000, DEFAULT_METERS = 10000, RECENT_MS = 120000 };

/* Each waits on a thread. Surveys that other nodes forward have their own quota, so two nodes that
 * survey each other cannot deadlock. */
enum { MOST_STATS_COLLECTORS = 3 };

#define TOPICS "topic:"

typedef struct listed listed;

typedef struct {
    bsk_item by_use;
    listed *owner; /* NULL for the whole bus's */
    int64_t used_ms;
    int64_t window; /* the number of the one that `recent` is for */
    uint64_t totals[BSK_COUNTS], recent[BSK_COUNTS], earlier[BSK_COUNTS];
} meter;

/* An address that has a loaded queue or stream, or counts, or both. */
struct listed {
    bsk_treap_node node; /* first, so that the two convert freely */
    bsk_buf *address;
    bsk_pid channel;
    meter *counts;
};

typedef struct {
    bsk_bus bus;
    meter whole;
    bsk_treap
        addresses;   /* in order, so that a page of a survey costs the same however many follow */
    bsk_pid topics;  /* the one channel that has them all */
    bsk_list meters; /* least recently used first */
    uint32_t meter_count, most_meters;
    bsk_pid stats_collectors[2][MOST_STATS_COLLECTORS];
} metrics;

static listed *find_or_list(metrics *self, bsk_buf *address) {
    listed *found = (listed *)bsk_treap_find(&self->addresses, bsk_buf_bytes(address));
    if (found || !(found = bsk_zalloc(bsk_allocator_of(self->bus.rt), sizeof *found))) return found;
    found->address = bsk_buf_ref(address);
    bsk_treap_add(&self->addresses, &found->node, bsk_buf_bytes(address));
    return found;
}

static void unlist_if_unused(metrics *self, listed *entry) {
    if (entry->counts || entry->channel.node) return;
    bsk_treap_remove(&self->addresses, &entry->node);
    bsk_buf_unref(entry->address);
    bsk_free(bsk_allocator_of(self->bus.rt), entry);
}

static void forget_counts(metrics *self, listed *entry) {
    if (entry->counts) {
        bsk_list_remove(&self->meters, &entry->counts->by_use);
        self->meter_count--;
        bsk_free(bsk_allocator_of(self->bus.rt), entry->counts);
        entry->counts = NULL;
    }
    unlist_if_unused(self, entry);
}

static void drop_metrics(void *state) {
    metrics *self = state;
    for (listed *entry; (entry = (listed *)self->addresses.root); forget_counts(self, entry))
        entry->channel = BSK_NO_PID;
}
static BSK_MESSAGE(metrics, .drop = drop_metrics);

static bool is_topic(bsk_bytes address) {
    return address.size >= strlen(TOPICS) && memcmp(address.data, TOPICS, strlen(TOPICS)) == 0;
}

static bsk_err on_presence(bsk_ctx *ctx, metrics *self, const bsk_presence *presence) {
    bsk_bytes address = bsk_buf_bytes(presence->address);
    bsk_pid channel = presence->loaded ? bsk_sender(ctx) : BSK_NO_PID;
    if (is_topic(address)) {
        self->topics = channel;
        return BSK_OK;
    }
    listed *entry = find_or_list(self, presence->address);
    if (entry) {
        entry->channel = channel;
        unlist_if_unused(self, entry);
    } else if (presence->loaded) {
        bsk_log(ctx, BSK_LOG_WARNING, "out of memory, so surveys will miss the clients of %.*s",
                BSK_SHOW(address));
    }
    return BSK_OK;
}

static void wind_on(meter *m, int64_t now_ms) {
    int64_t window = now_ms / RATE_WINDOW_MS;
    for (int i = 0; window != m->window && i < BSK_COUNTS; i++) {
        m->earlier[i] = window == m->window + 1 ? m->recent[i] : 0;
        m->recent[i] = 0;
    }
    m->window = window;
}

static void add(meter *m, const bsk_counter_delta *counter_delta, int64_t now_ms) {
    wind_on(m, now_ms);
    m->used_ms = now_ms;
    for (int i = 0; i < BSK_COUNTS; i++) {
        m->totals[i] += counter_delta->counts[i];
        m->recent[i] += counter_delta->counts[i];
    }
}

static meter *use_meter(metrics *self, listed *entry) {
    if (entry->counts) {
        bsk_list_remove(&self->meters, &entry->counts->by_use);
    } else {
        if (self->meter_count == self->most_meters)
            forget_counts(self, BSK_OWNER(self->meters.first, meter, by_use)->owner);
        if (!(entry->counts = bsk_zalloc(bsk_allocator_of(self->bus.rt), sizeof(meter))))
            return NULL;
        entry->counts->owner = entry;
        self->meter_count++;
    }
    bsk_list_append(&self->meters, &entry->counts->by_use);
    return entry->counts;
}

static bsk_err on_counter_delta(bsk_ctx *ctx, metrics *self,
                                const bsk_counter_delta *counter_delta) {
    add(&self->whole, counter_delta, bsk_now_ms(ctx));
    listed *entry = find_or_list(self, counter_delta->address);
    meter *own = entry && !counter_delta->removed ? use_meter(self, entry) : NULL;
    if (own) add(own, counter_delta, bsk_now_ms(ctx));
    else if (entry) forget_counts(self, entry);
    return BSK_OK;
}

/* The earlier window counts for as much of it as lies within one window of now. */
static double *rates_of(bsk_stats_reply *found, meter *m, int64_t now_ms, size_t *count) {
    wind_on(m, now_ms);
    double rates[BSK_COUNTS], share = 1 - (double)(now_ms % RATE_WINDOW_MS) / RATE_WINDOW_MS;
    for (int i = 0; i < BSK_COUNTS; i++)
        rates[i] = ((double)m->recent[i] + share * (double)m->earlier[i]) * 1000 / RATE_WINDOW_MS;
    ProtobufCBinaryData copy = bsk_stats_reply_keep(found, (bsk_bytes){rates, sizeof rates});
    *count = copy.len / sizeof *rates;
    return (void *)copy.data;
}

typedef struct {
    bsk_stats_reply found;
    int64_t now_ms;
} counting;

static void note_counts(void *user, const bsk_treap_node *node) {
    const listed *entry = (const listed *)node;
    counting *into = user;
    if (!entry->counts) return;
    bsk_channel_stats_row *channel = bsk_note_channel(&into->found, entry->node.key);
    channel->n_totals = BSK_COUNTS;
    channel->totals = entry->counts->totals;
    channel->rates = rates_of(&into->found, entry->counts, into->now_ms, &channel->n_rates);
    channel->recent = into->now_ms - entry->counts->used_ms < RECENT_MS;
}

static void answer_with_counts(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    counting counts = {.now_ms = bsk_now_ms(ctx)};
    bsk_stats_reply *found = &counts.found;
    bsk_stats_reply_init(found, bsk_allocator_of(ctx->rt), survey);
    bsk_node_stats_row *node = bsk_note(found, BSK_NODE_STATS_ROW);
    node->node = ctx->self.node;
    node->asked = !survey->routed;
    node->dead_letters = bsk_dead_letter_count(ctx->rt);
    node->n_totals = BSK_COUNTS;
    node->totals = self->whole.totals;
    node->rates = rates_of(found, &self->whole, counts.now_ms, &node->n_rates);
    if (survey->counts_only) {
        if (self->bus.cluster && !bsk_cluster_in_touch(self->bus.cluster))
            node->error = bsk_to_proto(bsk_text("it is cut off from its database"));
    } else if (survey->channels) {
        bsk_stats_reply_end_at(found,
                               bsk_walk_page(&self->addresses, survey, note_counts, &counts));
    }
    bsk_stats_reply_answer(ctx, found, BSK_OK);
}

typedef struct {
    bsk_pid *pids;
    size_t count;
} pid_list;

static void add_channel(void *user, const bsk_treap_node *node) {
    const listed *entry = (const listed *)node;
    pid_list *list = user;
    if (entry->channel.node) list->pids[list->count++] = entry->channel;
}

/* Topics sort last. They are asked for a first page too, so that the node's counts are fresh. */
static bool needs_topics(const bsk_survey_mail *survey, bsk_bytes last) {
    if (survey->address.len) return is_topic(bsk_from_proto(survey->address));
    return !survey->after.len || !last.size || is_topic(last);
}

static bsk_err spawn_stats_collector(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey,
                                     bsk_pid *out) {
    pid_list list = {
        bsk_alloc(bsk_allocator_of(ctx->rt), (BSK_CHANNELS_PER_PAGE + 1) * sizeof(bsk_pid)), 0};
    if (!list.pids) return bsk_no_memory();
    bsk_bytes last = bsk_walk_page(&self->addresses, survey, add_channel, &list);
    if (self->topics.node && needs_topics(survey, last)) list.pids[list.count++] = self->topics;
    bsk_page_channels page = {{list.pids, list.count * sizeof(bsk_pid)}, last};
    bsk_err err = bsk_stats_collector_spawn(ctx, &self->bus, page, out);
    bsk_free(bsk_allocator_of(ctx->rt), list.pids);
    return err;
}

static bsk_err hire_stats_collector(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    bsk_pid *places = self->stats_collectors[survey->routed != 0];
    for (bsk_pid *place = places; place < places + MOST_STATS_COLLECTORS; place++)
        if (!place->node || !bsk_is_alive(ctx->rt, *place))
            return spawn_stats_collector(ctx, self, survey, place);
    return bsk_fail(BSK_ECLOSED, "too many surveys are under way");
}

static bsk_err on_survey(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    bsk_err err = bsk_grant_check(ctx->message->grant, BSK_RIGHT_ADMIN);
    if (!err && survey->counts_only) answer_with_counts(ctx, self, survey);
    else if (!err) err = hire_stats_collector(ctx, self, survey);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    return BSK_OK;
}

static bsk_err on_stats_query(bsk_ctx *ctx, metrics *self, const bsk_stats_query *stats_query) {
    answer_with_counts(ctx, self, stats_query->wanted);
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, metrics *self, const bsk_down *down) {
    (void)self, (void)down;
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_metrics, metrics, (bsk_counter_delta, on_counter_delta), (bsk_presence, on_presence),
          (bsk_survey_mail, on_survey), (bsk_stats_query, on_stats_query), (bsk_down, on_down));

bsk_err bsk_metrics_hold(const bsk_bus *bus, uint32_t counted_channels, bsk_actor **out) {
    bsk_spawn_args args = {
        .parent = bsk_system_actor(bus->rt),
        .state = BSK_STATE(
            bsk_metrics,
            &(metrics){.bus = *bus, .most_meters = BSK_OR(counted_channels, DEFAULT_METERS)}),
        .options = BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED,
                               .name = bus->served ? BSK_METRICS_NAME : NULL,
                               .reach = bus->served ? BSK_REACH_GUESTS : BSK_REACH_NONE)};
    return bsk_spawn_held(bsk_outside(bus->rt), &args, out);
}

bsk_err bsk_metrics_start(bsk_actor *held, const bsk_bus *bus) {
    bsk_ctx ctx = bsk_ctx_of(held);
    ((metrics *)bsk_state_of(held))->bus = *bus;
    bsk_err err = bus->pid.node ? bsk_watch(&ctx, bus->pid) : BSK_OK;
    if (err || !bus->pid.node) bsk_stop(bus->rt, ctx.self);
    bsk_start_held(held);
    return err;
}
