#include "bus/server/metrics.h"

#include "actor/internal.h"
#include "base/pool.h"
#include "bus/protocol/messages.h"
#include "bus/server/counter_deltas.h"
#include "cluster/cluster.h"

enum { RATE_WINDOW_MS = 5000, DEFAULT_COUNTED_CHANNELS = 10000, RECENT_MS = 120000 };

/* Each stats collector blocks a thread. Surveys that other nodes forward have their own quota, so
 * two nodes that survey each other cannot deadlock. */
enum { MOST_STATS_COLLECTORS = 3 };

#define TOPICS "topic:"

typedef struct channel_entry channel_entry;

typedef struct {
    bsk_item by_use;
    channel_entry *owner; /* NULL for the counters of the whole bus */
    int64_t used_ms;
    int64_t window; /* the number of the rate window that `recent` counts */
    uint64_t totals[BSK_COUNTS], recent[BSK_COUNTS], earlier[BSK_COUNTS];
} counters;

/* An address that has a loaded queue or stream, or counts, or both. */
struct channel_entry {
    bsk_treap_node node; /* first, so that the two convert freely */
    bsk_pid channel;
    counters *counts;
    char address[];
};

typedef struct {
    bsk_bus bus;
    counters whole;
    bsk_treap addresses;      /* sorted, so that a page's cost does not grow with their number */
    bsk_pid topics;           /* the topic router, which has every topic */
    bsk_list counters_by_use; /* least recently used first */
    uint32_t counted, most_counted;
    bsk_pid collectors[2][MOST_STATS_COLLECTORS];
    /* Entries outlive their channels. Among the channels' blocks in malloc's heap, each would keep
     * a page from going back to the system. */
    bsk_pool pool;
    bsk_thread_caches pool_caches;
} metrics;

static bool is_pooled(const metrics *self, size_t size) {
    return bsk_may_pool(bsk_allocator_of(self->bus.rt)) && bsk_pool_class(size) < BSK_POOL_CLASSES;
}

static void *take_zeroed(metrics *self, size_t size) {
    if (!is_pooled(self, size)) return bsk_zalloc(bsk_allocator_of(self->bus.rt), size);
    void *block = bsk_pool_take(&self->pool, &self->pool_caches, bsk_pool_class(size));
    return block ? memset(block, 0, size) : NULL;
}

static void put_back(metrics *self, void *block, size_t size) {
    if (!is_pooled(self, size)) bsk_free(bsk_allocator_of(self->bus.rt), block);
    else bsk_pool_put(&self->pool, &self->pool_caches, bsk_pool_class(size), block);
}

static channel_entry *find_or_add(metrics *self, bsk_buf *shared_address) {
    bsk_bytes address = bsk_buf_bytes(shared_address);
    channel_entry *found = (channel_entry *)bsk_treap_find(&self->addresses, address);
    if (found || !(found = take_zeroed(self, sizeof *found + address.size + 1))) return found;
    bsk_put(found->address, address);
    bsk_treap_add(&self->addresses, &found->node, (bsk_bytes){found->address, address.size});
    return found;
}

static void remove_if_unused(metrics *self, channel_entry *entry) {
    if (entry->counts || entry->channel.node) return;
    bsk_treap_remove(&self->addresses, &entry->node);
    put_back(self, entry, sizeof *entry + entry->node.key.size + 1);
}

static void forget_counts(metrics *self, channel_entry *entry) {
    if (entry->counts) {
        bsk_list_remove(&self->counters_by_use, &entry->counts->by_use);
        self->counted--;
        put_back(self, entry->counts, sizeof *entry->counts);
        entry->counts = NULL;
    }
    remove_if_unused(self, entry);
}

static void drop_metrics(void *state) {
    metrics *self = state;
    for (channel_entry *entry; (entry = (channel_entry *)self->addresses.root);
         forget_counts(self, entry))
        entry->channel = BSK_NO_PID;
    bsk_pool_free(&self->pool);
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
    channel_entry *entry = find_or_add(self, presence->address);
    if (entry) {
        entry->channel = channel;
        remove_if_unused(self, entry);
    } else if (presence->loaded) {
        bsk_log(ctx, BSK_LOG_WARNING, "out of memory, so surveys will miss the clients of %.*s",
                BSK_SHOW(address));
    }
    return BSK_OK;
}

static void advance_window(counters *m, int64_t now_ms) {
    int64_t window = now_ms / RATE_WINDOW_MS;
    for (int i = 0; window != m->window && i < BSK_COUNTS; i++) {
        m->earlier[i] = window == m->window + 1 ? m->recent[i] : 0;
        m->recent[i] = 0;
    }
    m->window = window;
}

static void add(counters *m, const bsk_counter_delta *delta, int64_t now_ms) {
    advance_window(m, now_ms);
    m->used_ms = now_ms;
    for (int i = 0; i < BSK_COUNTS; i++) {
        m->totals[i] += delta->counts[i];
        m->recent[i] += delta->counts[i];
    }
}

static counters *use_counters(metrics *self, channel_entry *entry) {
    if (entry->counts) {
        bsk_list_remove(&self->counters_by_use, &entry->counts->by_use);
    } else {
        if (self->counted == self->most_counted)
            forget_counts(self, BSK_OWNER(self->counters_by_use.first, counters, by_use)->owner);
        if (!(entry->counts = take_zeroed(self, sizeof(counters)))) return NULL;
        entry->counts->owner = entry;
        self->counted++;
    }
    bsk_list_append(&self->counters_by_use, &entry->counts->by_use);
    return entry->counts;
}

static bsk_err on_counter_delta(bsk_ctx *ctx, metrics *self, const bsk_counter_delta *delta) {
    add(&self->whole, delta, bsk_now_ms(ctx));
    channel_entry *entry = find_or_add(self, delta->address);
    counters *own = entry && !delta->removed ? use_counters(self, entry) : NULL;
    if (own) add(own, delta, bsk_now_ms(ctx));
    else if (entry) forget_counts(self, entry);
    return BSK_OK;
}

/* A sliding window: the earlier window counts only by the share of it that is still inside. */
static double *rates_of(bsk_stats_reply *reply, counters *m, int64_t now_ms, size_t *count) {
    advance_window(m, now_ms);
    double rates[BSK_COUNTS], share = 1 - (double)(now_ms % RATE_WINDOW_MS) / RATE_WINDOW_MS;
    for (int i = 0; i < BSK_COUNTS; i++)
        rates[i] = ((double)m->recent[i] + share * (double)m->earlier[i]) * 1000 / RATE_WINDOW_MS;
    ProtobufCBinaryData copy = bsk_stats_reply_keep(reply, (bsk_bytes){rates, sizeof rates});
    *count = copy.len / sizeof *rates;
    return (void *)copy.data;
}

typedef struct {
    bsk_stats_reply reply;
    int64_t now_ms;
} counter_reply;

static void note_counts(void *user, const bsk_treap_node *node) {
    const channel_entry *entry = (const channel_entry *)node;
    counter_reply *into = user;
    if (!entry->counts) return;
    bsk_channel_stats_row *channel = bsk_note_channel(&into->reply, entry->node.key);
    channel->n_totals = BSK_COUNTS;
    channel->totals = entry->counts->totals;
    channel->rates = rates_of(&into->reply, entry->counts, into->now_ms, &channel->n_rates);
    channel->recent = into->now_ms - entry->counts->used_ms < RECENT_MS;
}

static void answer_with_counts(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    counter_reply counts = {.now_ms = bsk_now_ms(ctx)};
    bsk_stats_reply *reply = &counts.reply;
    bsk_stats_reply_init(reply, bsk_allocator_of(ctx->rt), survey);
    bsk_node_stats_row *node = bsk_note(reply, BSK_NODE_STATS_ROW);
    node->node = ctx->self.node;
    node->asked = !survey->routed;
    node->dead_letters = bsk_dead_letter_count(ctx->rt);
    node->n_totals = BSK_COUNTS;
    node->totals = self->whole.totals;
    node->rates = rates_of(reply, &self->whole, counts.now_ms, &node->n_rates);
    if (survey->counts_only) {
        if (self->bus.cluster && !bsk_cluster_in_touch(self->bus.cluster))
            node->error = bsk_to_proto(bsk_text("it is cut off from its database"));
    } else if (survey->channels) {
        bsk_stats_reply_end_at(reply,
                               bsk_walk_page(&self->addresses, survey, note_counts, &counts));
    }
    bsk_stats_reply_answer(ctx, reply, BSK_OK);
}

typedef struct {
    bsk_pid *pids;
    size_t count;
} pid_list;

static void add_channel(void *user, const bsk_treap_node *node) {
    const channel_entry *entry = (const channel_entry *)node;
    pid_list *list = user;
    if (entry->channel.node) list->pids[list->count++] = entry->channel;
}

/* Topics sort last. The topic router is also asked for a first page, which makes it flush its
 * counter deltas, so that the node's totals are fresh. */
static bool needs_topics(const bsk_survey_mail *survey, bsk_bytes last) {
    if (survey->address.len) return is_topic(bsk_from_proto(survey->address));
    return !survey->after.len || !last.size || is_topic(last);
}

static bsk_err spawn_collector(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey,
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

static bsk_err start_collector(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    bsk_pid *slots = self->collectors[survey->routed != 0];
    for (bsk_pid *slot = slots; slot < slots + MOST_STATS_COLLECTORS; slot++)
        if (!slot->node || !bsk_is_alive(ctx->rt, *slot))
            return spawn_collector(ctx, self, survey, slot);
    return bsk_fail(BSK_ECLOSED, "too many surveys are under way");
}

static bsk_err on_survey(bsk_ctx *ctx, metrics *self, const bsk_survey_mail *survey) {
    bsk_err err = bsk_grant_check(ctx->message->grant, BSK_RIGHT_ADMIN);
    if (!err && survey->counts_only) answer_with_counts(ctx, self, survey);
    else if (!err) err = start_collector(ctx, self, survey);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    return BSK_OK;
}

static bsk_err on_stats_query(bsk_ctx *ctx, metrics *self, const bsk_stats_query *query) {
    answer_with_counts(ctx, self, query->wanted);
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
            &(metrics){.bus = *bus,
                       .most_counted = BSK_OR(counted_channels, DEFAULT_COUNTED_CHANNELS)}),
        .options = BSK_OPTIONS(bsk_spawn_options, .mailbox = BSK_UNBOUNDED,
                               .name = bus->served ? BSK_METRICS_NAME : NULL,
                               .reach = bus->served ? BSK_REACH_GUESTS : BSK_REACH_NONE)};
    return bsk_spawn_held(bsk_outside(bus->rt), &args, out);
}

void bsk_metrics_set_bus(bsk_actor *held, const bsk_bus *bus) {
    ((metrics *)bsk_state_of(held))->bus = *bus;
}
