/* The caller's side of a survey: fetching pages of Findings, and passing their rows to the
 * callbacks. */
#include "actor/internal.h"
#include "base/clock.h"
#include "base/options.h"
#include "bus/client/admin_request.h"
#include "bus/protocol/address.h"
#include "bus/protocol/filter.h"
#include "bus/protocol/stats_reply.h"
#include <busker/admin.h>

/* What another node sent, as one line of text. */
typedef struct {
    char text[BSK_NAME_MAX + 1];
} text_field;

static text_field text_of(ProtobufCBinaryData field) {
    text_field copy;
    bsk_copy_line(copy.text, sizeof copy.text, bsk_from_proto(field));
    return copy;
}

typedef struct {
    bsk_count each[BSK_COUNTS];
} counts;

static counts counts_of(const uint64_t *totals, size_t total_count, const double *rates,
                        size_t rate_count) {
    counts all = {0};
    for (size_t i = 0; i < BSK_COUNTS && i < total_count && i < rate_count; i++)
        all.each[i] = (bsk_count){totals[i], rates[i]};
    return all;
}
#define COUNTS_OF(row) counts_of((row)->totals, (row)->n_totals, (row)->rates, (row)->n_rates)

/* A stream's former owner keeps its counts, and does not hear of its removal. */
static bool exists(const bsk_channel_stats_row *row) {
    bsk_parsed_address address;
    return row->stored || row->producers || row->consumers ||
           (!bsk_address_parse(bsk_from_proto(row->address), true, &address) &&
            address.kind != BSK_STREAM);
}

static int64_t unless_never(int64_t time_ns) {
    return time_ns == BSK_NEVER ? 0 : time_ns;
}

static void visit_channel(const bsk_survey_options *to, const bsk_channel_stats_row *row) {
    text_field address = text_of(row->address), owner = text_of(row->owner);
    counts traffic = COUNTS_OF(row);
    bsk_channel_info info = {.address = address.text,
                             .owner = owner.text,
                             .producers = row->producers,
                             .consumers = row->consumers,
                             .backlog = row->backlog,
                             .held = row->held,
                             .oldest_ns = row->oldest_ns,
                             .paused = row->paused,
                             .counts = traffic.each,
                             .start = row->start,
                             .end = row->end,
                             .bytes = row->bytes,
                             .groups = row->groups,
                             .dead = row->dead,
                             .retain_age_ms = row->retain_age_ms,
                             .retain_bytes = row->retain_bytes,
                             .retain_acked = row->retain_acked,
                             .retrying = row->retrying,
                             .next_retry_ns = unless_never(row->next_retry_ns),
                             .delayed = row->delayed,
                             .id_window_ms = row->id_window_ms,
                             .keeps_latest = row->keeps_latest,
                             .backlog_is_bound = row->backlog_is_bound,
                             .identity = row->identity};
    bsk_address_check(info.address, true, &info.kind);
    if (to->channel) to->channel(to->user, &info);
}

/* A loaded stream has the latest counts, but may not know what only the store holds. */
static Busker__V1__Waits waits_of(const bsk_group_stats_row *row) {
    static const Busker__V1__Waits none = BUSKER__V1__WAITS__INIT;
    const Busker__V1__Waits *stored = row->in_store ? row->in_store : &none;
    Busker__V1__Waits waits = row->in_memory ? *row->in_memory : *stored;
    waits.next_retry_ns = waits.retrying ? BSK_OR(waits.next_retry_ns, stored->next_retry_ns) : 0;
    if (waits.blocked && stored->blocked_by_key > waits.blocked_by_key) waits.key = stored->key;
    return waits;
}

typedef struct {
    text_field texts[BSK_FILTER_PATTERNS_MAX];
    const char *each[BSK_FILTER_PATTERNS_MAX];
} pattern_list;

static size_t copy_patterns(const ProtobufCBinaryData *patterns, size_t count, pattern_list *out) {
    count = BSK_MIN(count, BSK_FILTER_PATTERNS_MAX);
    for (size_t i = 0; i < count; i++) {
        out->texts[i] = text_of(patterns[i]);
        out->each[i] = out->texts[i].text;
    }
    return count;
}

static void visit_group(const bsk_survey_options *to, const bsk_group_stats_row *row) {
    text_field address = text_of(row->address), name = text_of(row->name);
    Busker__V1__Waits waits = waits_of(row);
    text_field key = text_of(waits.key);
    pattern_list keys, types;
    bsk_group_info info = {.address = address.text,
                           .name = name.text,
                           .consumers = row->consumers,
                           .offset = row->offset,
                           .backlog = row->backlog,
                           .held = row->held,
                           .dead = row->dead,
                           .oldest_ns = row->oldest_ns,
                           .paused = row->paused,
                           .retrying = waits.retrying,
                           .next_retry_ns = unless_never(waits.next_retry_ns),
                           .blocked = waits.blocked,
                           .blocking_key = key.text,
                           .redriven = row->redriven,
                           .redriven_count = row->n_redriven / 2,
                           .expired = row->expired,
                           .filtered = row->filtered,
                           .match_keys = keys.each,
                           .match_types = types.each};
    if (row->filter) {
        info.match_key_count = copy_patterns(row->filter->keys, row->filter->n_keys, &keys);
        info.match_type_count = copy_patterns(row->filter->types, row->filter->n_types, &types);
    }
    if (to->group) to->group(to->user, &info);
}

static void visit_client(const bsk_survey_options *to, const bsk_client_stats_row *row) {
    text_field address = text_of(row->address), group = text_of(row->group),
               sender = text_of(row->sender);
    bsk_client_info info = {address.text, row->consumes,           group.text,
                            sender.text,  {row->node, row->actor}, row->held};
    if (to->client) to->client(to->user, &info);
}

static void visit_channels(const bsk_survey_options *to, const bsk_stats_reply_mail *page) {
    for (size_t i = 0, group = 0, client = 0; i < page->n_channels; i++) {
        bsk_bytes address = bsk_from_proto(page->channels[i]->address);
        if (exists(page->channels[i])) visit_channel(to, page->channels[i]);
        /* A stream that is being removed may be in memory with its groups, and not be listed. */
        for (; group < page->n_groups; group++) {
            int order = bsk_bytes_compare(bsk_from_proto(page->groups[group]->address), address);
            if (order > 0) break;
            if (!order && exists(page->channels[i])) visit_group(to, page->groups[group]);
        }
        while (client < page->n_clients &&
               bsk_bytes_equal(bsk_from_proto(page->clients[client]->address), address))
            visit_client(to, page->clients[client++]);
    }
}

static void visit_node(const bsk_survey_options *to, const bsk_node_stats_row *row) {
    text_field name = text_of(row->name), url = text_of(row->url), error = text_of(row->error);
    counts traffic = COUNTS_OF(row);
    to->node(to->user,
             &(bsk_node_info){row->node, name.text, url.text, row->asked, error.text, traffic.each,
                              row->actors, row->dead_letters, row->lapsed_ns});
}

static void visit_actors(const bsk_survey_options *to, const bsk_stats_reply_mail *page) {
    bsk_inspection_mail found = {.n_actors = page->n_actors,
                                 .actors = page->actors,
                                 .n_dead_letters = page->n_dead_letters,
                                 .dead_letters = page->dead_letters};
    bsk_inspection_visit(&found, BSK_OPTIONS(bsk_inspect_options, .user = to->user,
                                             .actor = to->actor, .dead_letter = to->dead_letter));
}

static void visit_first_page(const bsk_survey_options *to, const bsk_stats_reply_mail *page) {
    for (size_t i = 0; to->node && i < page->n_nodes; i++) visit_node(to, page->nodes[i]);
    const Busker__V1__StoreFacts *store = page->store;
    if (to->store && store)
        to->store(to->user, &(bsk_store_usage){store->bytes, store->limit, store->full});
    visit_actors(to, page);
    for (size_t i = 0; to->app && i < page->n_apps; i++) {
        text_field name = text_of(page->apps[i]->name);
        to->app(to->user, &(bsk_app_info){name.text, page->apps[i]->partitions});
    }
}

/* A broker of 0.1.0 is known by its fewer counters. */
static bool is_from_old_broker(const bsk_stats_reply_mail *page) {
    for (size_t i = 0; i < page->n_nodes; i++)
        if (page->nodes[i]->asked) return page->nodes[i]->n_totals <= BSK_COUNT_FAILED_PUBLISHES;
    return false;
}

bsk_err bsk_survey(bsk_bus *bus, const bsk_survey_options *options, int64_t timeout_ms) {
    bsk_survey_options to;
    bsk_err err = BSK_READ_OPTIONS(&to, options);
    if (!err && to.address) err = bsk_address_check(to.address, true, NULL);
    if (to.counts_only)
        to = (bsk_survey_options){.user = to.user, .node = to.node, .counts_only = true};
    bsk_survey_mail survey = BUSKER__V1__SURVEY__INIT;
    survey.channels = to.address || to.channel || to.group || to.client;
    survey.clients = to.client != NULL;
    survey.address = bsk_to_proto(bsk_text(to.address));
    survey.counts_only = to.counts_only;
    for (text_field after = {""}; !err;) {
        bool first = !*after.text;
        survey.actors = first && to.actor;
        survey.dead_letters = first && to.dead_letter;
        survey.lapsed_nodes = first && to.node && to.lapsed_nodes;
        survey.store = first && to.store;
        survey.apps = first && to.app;
        survey.after = bsk_to_proto(bsk_text(after.text));
        bsk_stats_reply_mail *page;
        err = bsk_ask_bus(bus, BSK_ASK_METRICS, BSK_MSG(bsk_survey_mail, &survey), timeout_ms,
                          BSK_OUT_NEW(bsk_stats_reply_mail, &page));
        if (err) break;
        if (to.address && !(page->n_channels && exists(page->channels[0])))
            err = bsk_fail(BSK_ENOTFOUND, "there is no %s, or it has not been used", to.address);
        if ((survey.dead_letters || survey.lapsed_nodes) && is_from_old_broker(page))
            err = bsk_broker_too_old("a list of dead letters or lapsed nodes");
        if (!err && first) visit_first_page(&to, page);
        if (!err) visit_channels(&to, page);
        after = text_of(page->next);
        bsk_release(page);
        if (!*after.text) break;
    }
    return err;
}
