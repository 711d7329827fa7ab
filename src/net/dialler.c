#include "net/dialler.h"

#include "actor/internal.h"
#include "net/net.h"
#include "net/transport.h"
#include "net/zmtp_probe.h"

/* A server with another key breaks the handshake off with no word of why, as a dying one does. Only
 * the first does it every time. */
enum { BROKEN_HANDSHAKES = 3 };

#define BROKEN_OFF "the handshake was broken off"

enum { LOOKING_UP = 1, DIALLING, GREETING };

BSK_MESSAGE(bsk_destination);
BSK_MESSAGE(bsk_dialled);
static BSK_MESSAGE(bsk_url);
static BSK_MESSAGE(bsk_socket_addresses);

static bsk_err on_look_up(bsk_ctx *ctx, bsk_none *state, const bsk_url *url) {
    (void)state;
    bsk_socket_addresses found;
    bsk_err err = bsk_url_resolve(url, true, &found);
    if (err) return bsk_refuse(ctx, bsk_defer(ctx), err);
    return bsk_reply(ctx, BSK_MSG(bsk_socket_addresses, &found));
}
BSK_ACTOR(bsk_host_lookup, bsk_none, (bsk_url, on_look_up));

typedef struct {
    bsk_net *net;
    bsk_destination destination;
    bsk_caller caller;
    bsk_socket_addresses addresses;
    size_t tried;
    unsigned broken_handshakes;
} dial;
static BSK_MESSAGE(dial);

static bsk_err end_if(bsk_ctx *ctx, dial *state, bsk_err err) {
    if (!err) return BSK_OK;
    bsk_refuse(ctx, state->caller, bsk_wrap(err, "%s", state->destination.url));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err try_address(bsk_ctx *ctx, dial *state) {
    const bsk_destination *to = &state->destination;
    bsk_dial_address next = {state->addresses.each[state->tried], to->has_key, to->key};
    bsk_msg request = BSK_MSG(bsk_dial_address, &next);
    return end_if(ctx, state,
                  bsk_request(ctx, state->net->transport, request, BSK_FOREVER, DIALLING));
}

static bsk_err on_addresses(bsk_ctx *ctx, dial *state, const bsk_socket_addresses *addresses) {
    state->addresses = *addresses;
    return try_address(ctx, state);
}

static bsk_err on_started(bsk_ctx *ctx, dial *state, const bsk_started *started) {
    (void)started;
    bsk_url url;
    bsk_err err = bsk_url_parse(bsk_text(state->destination.url), &url);
    if (!err && !bsk_url_resolve(&url, false, &state->addresses)) return try_address(ctx, state);
    bsk_pid resolver;
    if (!err)
        err = bsk_spawn_blocking(ctx, BSK_POOL_NAME_LOOKUPS, BSK_ZERO_STATE(bsk_host_lookup),
                                 &resolver);
    int64_t timeout_ms = state->net->settings.link_timeout_ms;
    if (!err) err = bsk_request(ctx, resolver, BSK_MSG(bsk_url, &url), timeout_ms, LOOKING_UP);
    return end_if(ctx, state, err);
}

static bsk_err on_linked(bsk_ctx *ctx, dial *state, const bsk_linked *linked) {
    bsk_dialled dialled = {.node = linked->node, .destination = state->destination};
    bsk_send(ctx, state->net->node_resolver, BSK_MSG(bsk_dialled, &dialled));
    bsk_answer(ctx, state->caller, BSK_MSG(bsk_linked, linked));
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err address_failed(bsk_ctx *ctx, dial *state, bsk_err code, const char *text) {
    if (code != BSK_EDENIED && ++state->tried < state->addresses.count)
        return try_address(ctx, state);
    return end_if(ctx, state, bsk_fail(code, "%s", text));
}

/* It follows a broken handshake, and shows that the server is alive. */
static bsk_err on_greeting(bsk_ctx *ctx, dial *state, const bsk_greeting *greeting) {
    bool encrypted = state->destination.has_key;
    if (greeting->encrypted != encrypted)
        return address_failed(ctx, state, BSK_EDENIED, bsk_mismatch_text(encrypted));
    if (!encrypted) return address_failed(ctx, state, BSK_EUNREACHABLE, BROKEN_OFF);
    if (++state->broken_handshakes < BROKEN_HANDSHAKES) return try_address(ctx, state);
    return address_failed(ctx, state, BSK_EDENIED, "wrong server key: " BROKEN_OFF);
}

static bsk_err on_error(bsk_ctx *ctx, dial *state, const bsk_error *error) {
    if (!bsk_tag(ctx)) return BSK_OK;
    if (bsk_tag(ctx) == GREETING) return address_failed(ctx, state, BSK_EUNREACHABLE, BROKEN_OFF);
    if (error->code == BSK_ETIMEOUT)
        return end_if(ctx, state, bsk_fail(BSK_EUNREACHABLE, "looking the host up took too long"));
    if (error->code != BSK_EUNKNOWN) return address_failed(ctx, state, error->code, error->text);
    const bsk_socket_address *address = &state->addresses.each[state->tried];
    int64_t timeout_ms = state->net->settings.link_timeout_ms;
    return end_if(ctx, state, bsk_zmtp_probe_request(ctx, address, timeout_ms, GREETING));
}

BSK_ACTOR(bsk_dialler, dial, (bsk_started, on_started), (bsk_socket_addresses, on_addresses),
          (bsk_linked, on_linked), (bsk_greeting, on_greeting), (bsk_error, on_error));

bsk_err bsk_dialler_spawn(bsk_ctx *ctx, bsk_net *net, const bsk_destination *destination,
                          bsk_caller caller) {
    dial state = {.net = net, .destination = *destination, .caller = caller};
    return bsk_spawn(ctx, BSK_STATE(bsk_dialler, &state), BSK_NO_MSG, BSK_PRIVATE_ACTOR, NULL);
}
