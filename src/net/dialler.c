/* The dialler has two kinds of work in progress: dials (dial.h), each of one URL, and searches for
 * a node. A search asks its own actor for each dial that it needs, so a dial may outlive it. */
#include "net/dialler.h"

#include "net/dial.h"
#include "net/directory.h"
#include "net/resolver.h"
#include "net/transport.h"
#include <busker/dispatcher.h>

/* A node's PID may arrive before its registration does, or while the directory is restarting. */
enum { DIRECTORY_RETRIES = 8, MOST_ADDRESSES = 4096 };

BSK_MESSAGE(bsk_destination);
BSK_MESSAGE(bsk_link_wanted);
BSK_MESSAGE(bsk_node_address);

typedef struct {
    bsk_entry entry;
    bsk_node_address address;
} known_address;

typedef struct {
    bsk_entry entry;
    bsk_caller caller;
    bsk_dial dial;
} open_dial;

typedef struct {
    bsk_entry entry;
    uint64_t tag;  /* even; requests to the directory have the odd number after it */
    bsk_node node; /* the node that has mail waiting, or 0 if the search is for `caller` */
    bsk_caller caller;
    bsk_link_wanted wanted;
    size_t pending; /* requests and timers */
    uint32_t retries;
    bsk_error failure; /* the latest */
} search;

typedef struct {
    bsk_net *net;
    const bsk_allocator *mem;
    bsk_table addresses;       /* by node, oldest first */
    bsk_table dials, searches; /* by tag */
    uint64_t last_tag;
} dialler;
static BSK_MESSAGE(dialler);

static void free_entry(dialler *self, bsk_table *table, bsk_entry *first_member) {
    bsk_table_remove(table, self->mem, first_member);
    bsk_free(self->mem, first_member);
}

static void remember(dialler *self, const bsk_node_address *address) {
    known_address *old = BSK_TABLE_FIND(&self->addresses, BSK_KEY(address->node), known_address);
    if (!old && self->addresses.count == MOST_ADDRESSES)
        old = BSK_OWNER(self->addresses.entries.first, known_address, entry.order);
    if (old) free_entry(self, &self->addresses, &old->entry);
    known_address *added = bsk_alloc(self->mem, sizeof *added);
    if (!added) return;
    added->address = *address;
    bsk_table_add(&self->addresses, self->mem, &added->entry, BSK_KEY(added->address.node));
}

static bsk_err on_address(bsk_ctx *ctx, dialler *self, const bsk_node_address *address) {
    bsk_node_key pin = {address->node, address->destination.key};
    if (address->destination.has_key)
        bsk_send(ctx, self->net->transport, BSK_MSG(bsk_node_key, &pin));
    remember(self, address);
    return BSK_OK;
}

/* Dials. */

static void fail_dial_if(bsk_ctx *ctx, dialler *self, open_dial *open, bsk_err err) {
    if (!err) return;
    bsk_refuse(ctx, open->caller, bsk_wrap(err, "%s", open->dial.destination.url));
    bsk_zmtp_probe_close(ctx, &open->dial.probe);
    free_entry(self, &self->dials, &open->entry);
}

static bsk_err on_destination(bsk_ctx *ctx, dialler *self, const bsk_destination *destination) {
    open_dial *open = bsk_alloc(self->mem, sizeof *open);
    if (!open) return bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory()), BSK_OK;
    *open = (open_dial){
        .caller = bsk_defer(ctx),
        .dial = {.net = self->net, .tag = self->last_tag += 2, .destination = *destination}};
    bsk_table_add(&self->dials, self->mem, &open->entry, BSK_KEY(open->dial.tag));
    fail_dial_if(ctx, self, open, bsk_dial_start(ctx, &open->dial));
    return BSK_OK;
}

static void continue_dial(bsk_ctx *ctx, dialler *self, open_dial *open, bsk_msg mail) {
    const bsk_linked *linked = BSK_AS(bsk_linked, mail);
    if (linked) {
        remember(self, &(bsk_node_address){linked->node, open->dial.destination});
        bsk_answer(ctx, open->caller, mail);
        free_entry(self, &self->dials, &open->entry);
    } else {
        fail_dial_if(ctx, self, open, bsk_dial_continue(ctx, &open->dial, mail));
    }
}

static bsk_err on_ready(bsk_ctx *ctx, dialler *self, const bsk_fd_ready *ready) {
    BSK_FOR_EACH (open_dial, open, &self->dials.entries, entry.order) {
        if (!open->dial.probe.open || open->dial.probe.fd != ready->fd) continue;
        continue_dial(ctx, self, open, BSK_MSG(bsk_fd_ready, ready));
        break;
    }
    return BSK_OK;
}

/* Searches. */

/* Takes the result of making a request or setting a timer. */
static void count_pending(search *s, bsk_err err) {
    if (err) s->failure = bsk_error_of(err);
    else s->pending++;
}

static void dial(bsk_ctx *ctx, search *s, const bsk_destination *to) {
    count_pending(
        s, bsk_request(ctx, bsk_self(ctx), BSK_MSG(bsk_destination, to), BSK_FOREVER, s->tag));
}

static void find_directory(bsk_ctx *ctx, const bsk_net *net, search *s) {
    bsk_msg where = BSK_MSG(bsk_where, &(bsk_where){0});
    if (net->directory_resolver.node)
        count_pending(s, bsk_request(ctx, net->directory_resolver, where, BSK_FOREVER, s->tag + 1));
}

static void try_everywhere(bsk_ctx *ctx, const bsk_net *net, search *s) {
    s->failure = (bsk_error){.code = BSK_ENOTFOUND, .text = "no such node is known"};
    if (*s->wanted.destination.url) {
        dial(ctx, s, &s->wanted.destination);
        return;
    }
    for (size_t i = 0; i < net->settings.peer_count; i++) dial(ctx, s, &net->settings.peers[i]);
    find_directory(ctx, net, s);
}

static void retry_by(bsk_ctx *ctx, search *s, int64_t deadline_ms) {
    int64_t left_ms = deadline_ms - bsk_now_ms(ctx) - BSK_LAST_TRY_MS;
    if (left_ms <= 0) return;
    int64_t pause_ms = bsk_redial_pause_ms(++s->retries);
    pause_ms = BSK_MIN(pause_ms, left_ms);
    count_pending(
        s, bsk_after(ctx, pause_ms, BSK_MSG(bsk_dial_timer, &(bsk_dial_timer){s->tag}), NULL));
}

static void report_failure(bsk_ctx *ctx, const bsk_net *net, const search *s) {
    bsk_no_route no_route = {.node = s->node};
    memcpy(no_route.reason, s->failure.text, sizeof no_route.reason);
    if (s->node) bsk_send(ctx, net->transport, BSK_MSG(bsk_no_route, &no_route));
    else bsk_answer(ctx, s->caller, BSK_MSG(bsk_error, &s->failure));
}

/* Once nothing is pending, every place has been tried in vain. */
static void retry_or_fail(bsk_ctx *ctx, dialler *self, search *s) {
    bsk_err code = s->failure.code;
    bool transient =
        *s->wanted.name ? code != BSK_EDENIED : code == BSK_EUNREACHABLE || code == BSK_ECLOSED;
    if (!s->pending && !s->node && transient && !bsk_is_shutting_down(ctx->rt))
        retry_by(ctx, s, s->wanted.deadline_ms);
    if (s->pending) return;
    report_failure(ctx, self->net, s);
    free_entry(self, &self->searches, &s->entry);
}

static bsk_err start_search(bsk_ctx *ctx, dialler *self, search *model) {
    search *s = bsk_alloc(self->mem, sizeof *s);
    if (!s) {
        model->failure = bsk_error_of(bsk_no_memory());
        report_failure(ctx, self->net, model);
        return BSK_OK;
    }
    *s = *model;
    s->tag = self->last_tag += 2;
    bsk_table_add(&self->searches, self->mem, &s->entry, BSK_KEY(s->tag));
    try_everywhere(ctx, self->net, s);
    retry_or_fail(ctx, self, s);
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, dialler *self, const bsk_outgoing *outgoing) {
    const known_address *known =
        BSK_TABLE_FIND(&self->addresses, BSK_KEY(outgoing->node), known_address);
    search model = {.node = outgoing->node};
    if (known) model.wanted.destination = known->address.destination;
    return start_search(ctx, self, &model);
}

static bsk_err on_wanted(bsk_ctx *ctx, dialler *self, const bsk_link_wanted *wanted) {
    return start_search(ctx, self, &(search){.wanted = *wanted, .caller = bsk_defer(ctx)});
}

static void ask_directory(bsk_ctx *ctx, const bsk_net *net, search *s, const bsk_found *directory) {
    bsk_look_up query = BUSKER__V1__LOOK_UP__INIT;
    query.node = s->node;
    query.name = bsk_to_proto(bsk_text(s->wanted.name));
    count_pending(s, bsk_request(ctx, directory->pid, BSK_MSG(bsk_look_up, &query),
                                 net->settings.link_timeout_ms, s->tag + 1));
}

/* The directory says where a node is, but only our own list of keys says whom to trust. */
static void dial_entry(bsk_ctx *ctx, const bsk_net_settings *settings, search *s,
                       const bsk_directory_entry *entry) {
    bsk_bytes key = bsk_from_proto(entry->key);
    bool trusted =
        bsk_key_allowed(settings, key) ||
        (settings->has_server_key && bsk_bytes_equal(key, BSK_KEY(settings->server_key)));
    bsk_destination to;
    bsk_err err;
    if (!entry->url.len) err = bsk_fail(BSK_EUNREACHABLE, "it accepts no links");
    else if (settings->encrypted && !trusted)
        err = bsk_fail(BSK_EDENIED, "its key is not among the allowed keys here");
    else
        err = bsk_destination_of(settings, bsk_from_proto(entry->url), trusted ? key.data : NULL,
                                 &to);
    if (err) s->failure = bsk_error_of(err);
    else dial(ctx, s, &to);
}

static bool is_wanted(const search *s, const bsk_linked *linked) {
    if (s->node) return linked->node == s->node;
    return !*s->wanted.name || strcmp(linked->name, s->wanted.name) == 0;
}

static void continue_search(bsk_ctx *ctx, dialler *self, search *s, bsk_msg mail) {
    const bsk_linked *linked = BSK_AS(bsk_linked, mail);
    const bsk_directory_entry *entry = BSK_AS(bsk_directory_entry, mail);
    const bsk_error *error = BSK_AS(bsk_error, mail);
    /* A named node that accepts no links is found all the same, since it may dial us. */
    if ((linked && is_wanted(s, linked)) || (entry && !s->node && !entry->url.len)) {
        bsk_linked found = {.node = linked ? linked->node : entry->node};
        if (!s->node) bsk_answer(ctx, s->caller, BSK_MSG(bsk_linked, &found));
        free_entry(self, &self->searches, &s->entry);
        return;
    }
    s->pending--;
    if (error) s->failure = *error;
    else if (entry) dial_entry(ctx, &self->net->settings, s, entry);
    else if (BSK_AS(bsk_found, mail)) ask_directory(ctx, self->net, s, mail.value);
    else if (BSK_AS(bsk_dial_timer, mail))
        (s->node ? find_directory : try_everywhere)(ctx, self->net, s);
    else if (*s->wanted.destination.url)
        s->failure = (bsk_error){.code = BSK_ENOTFOUND, .text = "another node has its address"};
    bool unlisted = error && error->code == BSK_ENOTFOUND && bsk_tag(ctx) == s->tag + 1;
    if (unlisted && s->node && s->retries < DIRECTORY_RETRIES) retry_by(ctx, s, BSK_NEVER);
    retry_or_fail(ctx, self, s);
}

/* The answers and timers of both. */
static bsk_err on_progress(bsk_ctx *ctx, dialler *self, const bsk_any *mail) {
    const bsk_dial_timer *timer = BSK_AS(bsk_dial_timer, *mail);
    uint64_t tag = timer ? timer->tag : bsk_tag(ctx) & ~UINT64_C(1);
    open_dial *open = BSK_TABLE_FIND(&self->dials, BSK_KEY(tag), open_dial);
    search *s = BSK_TABLE_FIND(&self->searches, BSK_KEY(tag), search);
    if (open) continue_dial(ctx, self, open, *mail);
    else if (s) continue_search(ctx, self, s, *mail);
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, dialler *self, const bsk_stopping *stopping) {
    (void)stopping;
    BSK_FOR_EACH (open_dial, open, &self->dials.entries, entry.order)
        fail_dial_if(ctx, self, open, bsk_fail(BSK_ECLOSED, "the runtime is shutting down"));
    BSK_FOR_EACH (search, s, &self->searches.entries, entry.order)
        free_entry(self, &self->searches, &s->entry);
    BSK_FOR_EACH (known_address, each, &self->addresses.entries, entry.order)
        free_entry(self, &self->addresses, &each->entry);
    return BSK_OK;
}

BSK_ACTOR(bsk_dialler, dialler, (bsk_outgoing, on_outgoing), (bsk_link_wanted, on_wanted),
          (bsk_destination, on_destination), (bsk_node_address, on_address),
          (bsk_fd_ready, on_ready), (bsk_any, on_progress), (bsk_linked, NULL),
          (bsk_socket_addresses, NULL), (bsk_found, NULL), (bsk_directory_entry, NULL),
          (bsk_stopping, on_stopping));

bsk_err bsk_dialler_spawn_held(bsk_net *net, bsk_actor **out) {
    bsk_spawn_args args = {
        .parent = bsk_system_actor(net->rt),
        .state = BSK_STATE(bsk_dialler, &(dialler){.net = net, .mem = net->settings.mem}),
        .options = BSK_PRIVATE_ACTOR};
    return bsk_spawn_held(bsk_outside(net->rt), &args, out);
}
