#include "net/directory.h"

#include "actor/slots.h"
#include "actor/spawn.h"
#include "net/finder.h"
#include "net/net.h"
#include <busker/ask.h>
#include <busker/timer.h>
#include <inttypes.h>

BSK_PROTO_MESSAGE(bsk_directory_entry, busker__v1__entry);
BSK_PROTO_MESSAGE(bsk_look_up, busker__v1__look_up);

typedef struct {
    bsk_entry entry;
    bsk_pid registrar;
    bsk_directory_entry *details; /* boxed */
} listing;

typedef struct {
    const bsk_allocator *mem;
    bsk_table listings; /* by node */
} directory;

static void remove_listing(directory *state, listing *gone) {
    bsk_table_remove(&state->listings, state->mem, &gone->entry);
    bsk_release(gone->details);
    bsk_free(state->mem, gone);
}

static void drop_directory(void *value) {
    directory *state = value;
    BSK_FOR_EACH (listing, each, &state->listings.entries, entry.order) remove_listing(state, each);
}
static BSK_MESSAGE(directory, .drop = drop_directory);

static bsk_err add_listing(bsk_ctx *ctx, directory *state, const bsk_directory_entry *sent) {
    if (sent->name.len > BSK_NAME_MAX || sent->url.len >= BSK_URL_MAX ||
        sent->key.len > sizeof(bsk_curve_key) || !bsk_sender(ctx).node)
        return bsk_fail(BSK_EINVAL, "the entry is malformed");
    bsk_directory_entry details = BUSKER__V1__ENTRY__INIT; /* without any unknown fields */
    details.node = bsk_sender(ctx).node;
    details.name = sent->name;
    details.url = sent->url;
    details.key = sent->key;
    listing *earlier = BSK_TABLE_FIND(&state->listings, BSK_KEY(details.node), listing);
    if (earlier) {
        bsk_unwatch(ctx, earlier->registrar);
        remove_listing(state, earlier);
    }
    listing *added = bsk_zalloc(state->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    added->registrar = bsk_sender(ctx);
    bsk_table_add(&state->listings, state->mem, &added->entry, BSK_KEY(added->registrar.node));
    void *copy;
    bsk_err err = bsk_box(state->mem, BSK_MSG(bsk_directory_entry, &details), &copy);
    added->details = copy;
    if (!err) err = bsk_watch(ctx, added->registrar);
    if (err) remove_listing(state, added);
    return err;
}

static bsk_err on_entry(bsk_ctx *ctx, directory *state, const bsk_directory_entry *sent) {
    bsk_err err = add_listing(ctx, state, sent);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    return BSK_OK;
}

static const listing *latest_named(const directory *state, bsk_bytes name) {
    for (const bsk_item *item = state->listings.entries.last; item && name.size;
         item = item->prev) {
        const listing *each = BSK_OWNER(item, listing, entry.order);
        if (bsk_bytes_equal(bsk_from_proto(each->details->name), name)) return each;
    }
    return NULL;
}

static bsk_err on_look_up(bsk_ctx *ctx, directory *state, const bsk_look_up *query) {
    const listing *found = query->node
                               ? BSK_TABLE_FIND(&state->listings, BSK_KEY(query->node), listing)
                               : latest_named(state, bsk_from_proto(query->name));
    if (found) bsk_reply(ctx, BSK_MSG(bsk_directory_entry, found->details));
    else bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_ENOTFOUND, "it is not in the directory"));
    return BSK_OK;
}

static bsk_err on_node_down(bsk_ctx *ctx, directory *state, const bsk_down *down) {
    (void)ctx;
    listing *gone = BSK_TABLE_FIND(&state->listings, BSK_KEY(down->pid.node), listing);
    if (gone) remove_listing(state, gone);
    return BSK_OK;
}

BSK_ACTOR(bsk_directory, directory, (bsk_directory_entry, on_entry), (bsk_look_up, on_look_up),
          (bsk_down, on_node_down));

bsk_err bsk_directory_spawn(bsk_runtime *rt, bsk_pid *out) {
    return bsk_spawn_service(
        rt, BSK_STATE(bsk_directory, &(directory){.mem = &rt->mem}),
        BSK_OPTIONS(bsk_spawn_options, .name = BSK_DIRECTORY_NAME, .reach = BSK_REACH_MAIL), out);
}

typedef struct {
    const bsk_net *net;
    bsk_pid finder, directory;
    uint32_t failures;
} registrar;
static BSK_MESSAGE(registrar);

static bsk_err try_later(bsk_ctx *ctx, registrar *state) {
    bsk_unwatch(ctx, state->directory);
    state->directory = BSK_NO_PID;
    bsk_msg where = BSK_MSG(bsk_where, &(bsk_where){0});
    return bsk_after(ctx, bsk_redial_pause_ms(++state->failures), where, NULL);
}

static bsk_err on_time(bsk_ctx *ctx, registrar *state, const bsk_where *where) {
    return bsk_request(ctx, state->finder, BSK_MSG(bsk_where, where), BSK_FOREVER, 1);
}

static bsk_err on_started(bsk_ctx *ctx, registrar *state, const bsk_started *started) {
    (void)started;
    return on_time(ctx, state, &(bsk_where){0});
}

static bsk_err on_found(bsk_ctx *ctx, registrar *state, const bsk_found *found) {
    if (!bsk_tag(ctx)) return BSK_OK;
    const bsk_net_settings *settings = &state->net->settings;
    bsk_directory_entry entry = BUSKER__V1__ENTRY__INIT;
    entry.name = bsk_to_proto(bsk_text(settings->name));
    entry.url = bsk_to_proto(bsk_text(settings->advertise));
    if (settings->encrypted) entry.key = bsk_to_proto(BSK_KEY(settings->keypair.public_key));
    state->directory = found->pid;
    state->failures = 0;
    bsk_err err = bsk_watch(ctx, found->pid);
    return err ? err : bsk_send(ctx, found->pid, BSK_MSG(bsk_directory_entry, &entry));
}

static bsk_err on_error(bsk_ctx *ctx, registrar *state, const bsk_error *error) {
    if (!bsk_tag(ctx) && !state->directory.node) return BSK_OK; /* its Down came first */
    bsk_runtime *rt = bsk_runtime_of(ctx);
    if (state->failures == 0 && bsk_find_actor(rt, rt->root_pid.id)) /* else it is shutting down */
        bsk_log(ctx, BSK_LOG_WARNING, "cannot register with the directory: %s", error->text);
    return try_later(ctx, state);
}

static bsk_err on_directory_down(bsk_ctx *ctx, registrar *state, const bsk_down *down) {
    (void)down;
    return try_later(ctx, state);
}

BSK_ACTOR(bsk_registrar, registrar, (bsk_started, on_started), (bsk_where, on_time),
          (bsk_found, on_found), (bsk_error, on_error), (bsk_down, on_directory_down));

bsk_err bsk_registrar_spawn(bsk_net *net, bsk_pid finder) {
    const bsk_supervision *persistent =
        BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART, .max_restarts = BSK_UNBOUNDED,
                    .backoff_ms = 100);
    return bsk_spawn_service(
        net->rt, BSK_STATE(bsk_registrar, &(registrar){.net = net, .finder = finder}),
        BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_MAIL, .supervision = persistent), NULL);
}
