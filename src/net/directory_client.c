/* The actor that keeps this node registered with the directory. */
#include "actor/internal.h"
#include "net/directory.h"
#include "net/net.h"
#include "net/resolver.h"
#include <busker/timer.h>

typedef struct {
    const bsk_net *net;
    bsk_pid resolver, directory;
    uint32_t failures;
} directory_client;
static BSK_MESSAGE(directory_client);

static bsk_err try_later(bsk_ctx *ctx, directory_client *state) {
    bsk_unwatch(ctx, state->directory);
    state->directory = BSK_NO_PID;
    bsk_msg where = BSK_MSG(bsk_where, &(bsk_where){0});
    return bsk_after(ctx, bsk_redial_pause_ms(++state->failures), where, NULL);
}

static bsk_err on_time(bsk_ctx *ctx, directory_client *state, const bsk_where *where) {
    return bsk_request(ctx, state->resolver, BSK_MSG(bsk_where, where), BSK_FOREVER, 1);
}

static bsk_err on_started(bsk_ctx *ctx, directory_client *state, const bsk_started *started) {
    (void)started;
    return on_time(ctx, state, &(bsk_where){0});
}

static bsk_err on_found(bsk_ctx *ctx, directory_client *state, const bsk_found *found) {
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

static bsk_err on_error(bsk_ctx *ctx, directory_client *state, const bsk_error *error) {
    if (!bsk_tag(ctx) && !state->directory.node) return BSK_OK; /* its Down came first */
    /* The resolver logs a refused key itself. */
    if (state->failures == 0 && error->code != BSK_EDENIED && !bsk_is_shutting_down(ctx->rt))
        bsk_log(ctx, BSK_LOG_WARNING, "cannot register with the directory: %s", error->text);
    return try_later(ctx, state);
}

static bsk_err on_directory_down(bsk_ctx *ctx, directory_client *state, const bsk_down *down) {
    (void)down;
    return try_later(ctx, state);
}

BSK_ACTOR(bsk_directory_client, directory_client, (bsk_started, on_started), (bsk_where, on_time),
          (bsk_found, on_found), (bsk_error, on_error), (bsk_down, on_directory_down));

bsk_err bsk_directory_client_spawn(bsk_net *net, bsk_pid resolver) {
    const bsk_supervision *persistent =
        BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART, .max_restarts = BSK_UNBOUNDED,
                    .backoff_ms = 100);
    return bsk_spawn_service(
        net->rt,
        BSK_STATE(bsk_directory_client, &(directory_client){.net = net, .resolver = resolver}),
        BSK_OPTIONS(bsk_spawn_options, .reach = BSK_REACH_MAIL, .supervision = persistent), NULL);
}
