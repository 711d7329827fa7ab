#include "net/node_resolver.h"

#include "actor/internal.h"
#include "net/dialler.h"
#include "net/directory.h"
#include "net/net.h"
#include "net/resolver.h"
#include "net/transport.h"
#include <busker/dispatcher.h>
#include <busker/timer.h>
#include <inttypes.h>

/* A node's PID may arrive before its registration does, or while the directory is
 * starting again. */
enum { DIRECTORY_RETRIES = 8, MOST_REMEMBERED = 4096 };

enum { DIALLING = 1, CONSULTING };

BSK_MESSAGE(bsk_locate_name);

/* One search, for a node on behalf of its mail, or for a name on behalf of a caller. */
typedef struct {
    bsk_net *net;
    bsk_node node;
    bsk_locate_name wanted;
    bsk_caller caller;
    bool remembered;
    bsk_destination destination;
    size_t pending;
    uint32_t retries;
    bsk_error failure;
} search;
static BSK_MESSAGE(search);

static void give_up(bsk_ctx *ctx, const bsk_net *net, bsk_node node, const char *reason) {
    bsk_no_route failure = {.node = node};
    bsk_copy_line(failure.reason, sizeof failure.reason, bsk_text(reason));
    bsk_send(ctx, net->transport, BSK_MSG(bsk_no_route, &failure));
}

static bsk_err expect(search *state, bsk_err err) {
    if (!err) state->pending++;
    else bsk_copy_line(state->failure.text, BSK_TEXT_MAX, bsk_text(bsk_detail_of(err)));
    return err;
}

static void dial(bsk_ctx *ctx, search *state, const bsk_destination *destination) {
    bsk_msg msg = BSK_MSG(bsk_destination, destination);
    expect(state, bsk_request(ctx, state->net->node_resolver, msg, BSK_FOREVER, DIALLING));
}

static void consult(bsk_ctx *ctx, search *state) {
    bsk_msg where = BSK_MSG(bsk_where, &(bsk_where){0});
    expect(state, bsk_request(ctx, state->net->directory_resolver, where, BSK_FOREVER, CONSULTING));
}

static bsk_err one_less(bsk_ctx *ctx, search *state) {
    if (--state->pending > 0) return BSK_OK;
    const char *text = state->failure.text;
    if (state->node) give_up(ctx, state->net, state->node, text);
    else
        bsk_refuse(ctx, state->caller,
                   bsk_fail(state->failure.code == BSK_EDENIED ? BSK_EDENIED : BSK_ENOTFOUND,
                            "no node named '%s' was found: %s", state->wanted.name, text));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_started(bsk_ctx *ctx, search *state, const bsk_started *started) {
    (void)started;
    const bsk_net_settings *settings = &state->net->settings;
    state->pending = 1;
    state->failure = (bsk_error){.text = "no such node is known"};
    if (state->remembered) {
        dial(ctx, state, &state->destination);
    } else {
        for (size_t i = 0; i < settings->peer_count; i++) dial(ctx, state, &settings->peers[i]);
        if (state->net->directory_resolver.node) consult(ctx, state);
    }
    return one_less(ctx, state);
}

static bsk_err on_linked(bsk_ctx *ctx, search *state, const bsk_linked *linked) {
    if (state->node ? linked->node != state->node : strcmp(linked->name, state->wanted.name) != 0) {
        if (state->remembered)
            expect(state, bsk_fail(BSK_ENOTFOUND, "another node has its address"));
        return one_less(ctx, state);
    }
    if (!state->node) bsk_answer(ctx, state->caller, BSK_MSG(bsk_linked, linked));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_directory(bsk_ctx *ctx, search *state, const bsk_found *directory) {
    bsk_look_up query = BUSKER__V1__LOOK_UP__INIT;
    query.node = state->node;
    query.name = bsk_to_proto(bsk_text(state->wanted.name));
    int64_t timeout_ms = state->net->settings.link_timeout_ms;
    expect(state,
           bsk_request(ctx, directory->pid, BSK_MSG(bsk_look_up, &query), timeout_ms, CONSULTING));
    return one_less(ctx, state);
}

/* The directory says where a node is, but our own list says whom to trust. */
static bsk_err destination_of(const bsk_net_settings *settings, const bsk_directory_entry *entry,
                              bsk_destination *out) {
    if (!entry->url.len) return bsk_fail(BSK_EUNREACHABLE, "it accepts no links");
    bsk_bytes key = bsk_from_proto(entry->key);
    bool trusted =
        bsk_key_allowed(settings, key) ||
        (settings->has_server_key && bsk_bytes_equal(key, BSK_KEY(settings->server_key)));
    if (settings->encrypted && !trusted)
        return bsk_fail(BSK_EDENIED, "its key is not among the allowed keys here");
    return bsk_destination_of(settings, bsk_from_proto(entry->url), trusted ? key.data : NULL, out);
}

static bsk_err on_entry(bsk_ctx *ctx, search *state, const bsk_directory_entry *entry) {
    if (!state->node && !entry->url.len) { /* it cannot be dialled, but it may dial us */
        bsk_answer(ctx, state->caller, BSK_MSG(bsk_linked, &(bsk_linked){.node = entry->node}));
        return bsk_stop(ctx, bsk_self(ctx));
    }
    bsk_destination destination;
    bsk_err err = destination_of(&state->net->settings, entry, &destination);
    state->failure.code = err;
    if (err) expect(state, err);
    else dial(ctx, state, &destination);
    return one_less(ctx, state);
}

static bsk_err on_error(bsk_ctx *ctx, search *state, const bsk_error *error) {
    if (!bsk_tag(ctx)) return BSK_OK;
    state->failure = *error;
    if (bsk_tag(ctx) == CONSULTING && error->code == BSK_ENOTFOUND && state->node &&
        state->retries < DIRECTORY_RETRIES) {
        bsk_msg again = BSK_MSG(bsk_where, &(bsk_where){0});
        expect(state, bsk_after(ctx, bsk_redial_pause_ms(++state->retries), again, NULL));
    }
    return one_less(ctx, state);
}

static bsk_err on_retry(bsk_ctx *ctx, search *state, const bsk_where *where) {
    (void)where;
    consult(ctx, state);
    return one_less(ctx, state);
}

BSK_ACTOR(bsk_node_lookup, search, (bsk_started, on_started), (bsk_linked, on_linked),
          (bsk_found, on_directory), (bsk_directory_entry, on_entry), (bsk_error, on_error),
          (bsk_where, on_retry));

typedef struct {
    bsk_entry entry;
    bsk_dialled dialled;
} memory;

typedef struct {
    bsk_net *net;
    bsk_table memories; /* by node */
} node_resolver;

static void forget(node_resolver *state, memory *old) {
    bsk_table_remove(&state->memories, state->net->settings.mem, &old->entry);
    bsk_free(state->net->settings.mem, old);
}

static void drop_node_resolver(void *value) {
    node_resolver *state = value;
    BSK_FOR_EACH (memory, each, &state->memories.entries, entry.order) forget(state, each);
}
static BSK_MESSAGE(node_resolver, .drop = drop_node_resolver);

static bsk_err on_dialled(bsk_ctx *ctx, node_resolver *state, const bsk_dialled *dialled) {
    const bsk_allocator *mem = state->net->settings.mem;
    if (dialled->introduced && dialled->destination.has_key)
        bsk_forward(ctx, state->net->transport);
    memory *old = BSK_TABLE_FIND(&state->memories, BSK_KEY(dialled->node), memory);
    if (!old && state->memories.count == MOST_REMEMBERED)
        old = BSK_OWNER(state->memories.entries.first, memory, entry.order);
    if (old) forget(state, old);
    memory *added = bsk_alloc(mem, sizeof *added);
    if (!added) return BSK_OK;
    added->dialled = *dialled;
    bsk_table_add(&state->memories, mem, &added->entry, BSK_KEY(added->dialled.node));
    return BSK_OK;
}

static bsk_err on_outgoing(bsk_ctx *ctx, node_resolver *state, const bsk_outgoing *outgoing) {
    const memory *known = BSK_TABLE_FIND(&state->memories, BSK_KEY(outgoing->node), memory);
    search begun = {.net = state->net, .node = outgoing->node, .remembered = known};
    if (known) begun.destination = known->dialled.destination;
    if (bsk_spawn(ctx, BSK_STATE(bsk_node_lookup, &begun), BSK_NO_MSG, BSK_PRIVATE_ACTOR, NULL))
        give_up(ctx, state->net, outgoing->node, bsk_detail());
    return BSK_OK;
}

static bsk_err on_name(bsk_ctx *ctx, node_resolver *state, const bsk_locate_name *wanted) {
    search begun = {.net = state->net, .wanted = *wanted, .caller = bsk_defer(ctx)};
    bsk_err err =
        bsk_spawn(ctx, BSK_STATE(bsk_node_lookup, &begun), BSK_NO_MSG, BSK_PRIVATE_ACTOR, NULL);
    if (err) bsk_refuse(ctx, begun.caller, err);
    return BSK_OK;
}

static bsk_err on_destination(bsk_ctx *ctx, node_resolver *state,
                              const bsk_destination *destination) {
    bsk_caller caller = bsk_defer(ctx);
    bsk_err err = bsk_dialler_spawn(ctx, state->net, destination, caller);
    if (err) bsk_refuse(ctx, caller, err);
    return BSK_OK;
}

BSK_ACTOR(bsk_node_resolver, node_resolver, (bsk_outgoing, on_outgoing),
          (bsk_destination, on_destination), (bsk_dialled, on_dialled), (bsk_locate_name, on_name));

bsk_err bsk_node_resolver_hold(bsk_net *net, bsk_actor **out) {
    bsk_spawn_args args = {.parent = bsk_system_actor(net->rt),
                           .state = BSK_STATE(bsk_node_resolver, &(node_resolver){.net = net}),
                           .options = BSK_PRIVATE_ACTOR};
    return bsk_spawn_held(bsk_outside(net->rt), &args, out);
}
