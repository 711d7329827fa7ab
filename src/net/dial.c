#include "net/dial.h"

#include "net/transport.h"
#include "net/zmtp.h"
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* A server with another key breaks the handshake off without giving a reason, and so does a server
 * that is dying. Only the wrong key does it this many times in a row. */
enum { BROKEN_HANDSHAKES = 3 };

BSK_MESSAGE(bsk_dial_timer);
BSK_MESSAGE(bsk_socket_addresses);
static BSK_MESSAGE(bsk_url);

static bsk_err look_up_host(bsk_ctx *ctx, const void *url) {
    bsk_socket_addresses found;
    bsk_err err = bsk_url_resolve(url, true, &found);
    return err ? err : bsk_reply(ctx, BSK_MSG(bsk_socket_addresses, &found));
}

static bsk_err try_address(bsk_ctx *ctx, const bsk_dial *dial) {
    const bsk_destination *to = &dial->destination;
    bsk_dial_address next = {dial->addresses.each[dial->tried], to->has_key, to->key};
    return bsk_request(ctx, dial->net->transport, BSK_MSG(bsk_dial_address, &next), BSK_FOREVER,
                       dial->tag);
}

bsk_err bsk_dial_start(bsk_ctx *ctx, bsk_dial *dial) {
    bsk_url url;
    bsk_err err = bsk_url_parse(bsk_text(dial->destination.url), &url);
    if (err) return err;
    if (!bsk_url_resolve(&url, false, &dial->addresses)) return try_address(ctx, dial);
    return bsk_run_blocking(ctx, BSK_POOL_NAME_LOOKUPS, look_up_host, BSK_MSG(bsk_url, &url),
                            dial->net->settings.link_timeout_ms, dial->tag);
}

static bsk_err address_failed(bsk_ctx *ctx, bsk_dial *dial, bsk_err code, const char *text) {
    if (code != BSK_EDENIED && ++dial->tried < dial->addresses.count) return try_address(ctx, dial);
    return bsk_fail(code, "%s", text);
}

/* The probe follows a broken handshake. A greeting shows that the server is alive. */
static bsk_err on_probed(bsk_ctx *ctx, bsk_dial *dial, bsk_probe_result result) {
    if (result == BSK_PROBE_PENDING) return BSK_OK;
    bsk_zmtp_probe_close(ctx, &dial->probe);
    bsk_cancel(ctx, dial->probe_timer);
    bool encrypted = dial->destination.has_key;
    if (result == (encrypted ? BSK_PROBE_PLAIN : BSK_PROBE_ENCRYPTED))
        return address_failed(ctx, dial, BSK_EDENIED, bsk_mismatch_text(encrypted));
    if (result != BSK_PROBE_ENCRYPTED)
        return address_failed(ctx, dial, BSK_EUNREACHABLE, BSK_BROKEN_OFF);
    if (++dial->broken_handshakes < BROKEN_HANDSHAKES) return try_address(ctx, dial);
    return address_failed(ctx, dial, BSK_EDENIED, "wrong server key: " BSK_BROKEN_OFF);
}

/* libzmq does not say why a connection failed. Connecting to a Unix socket takes the permission to
 * write to it. */
static bool lacks_permission(const bsk_socket_address *address) {
    return address->raw.ss_family == AF_UNIX &&
           faccessat(AT_FDCWD, address->endpoint + strlen("ipc://"), W_OK, AT_EACCESS) != 0 &&
           errno == EACCES;
}

static bsk_err on_error(bsk_ctx *ctx, bsk_dial *dial, const bsk_error *error) {
    if (error->code == BSK_ETIMEOUT)
        return bsk_fail(BSK_EUNREACHABLE, "looking the host up took too long");
    if (error->code == BSK_EUNREACHABLE && lacks_permission(&dial->addresses.each[dial->tried]))
        return bsk_fail(BSK_EDENIED, BSK_SOCKET_FORBIDDEN);
    if (error->code != BSK_EUNKNOWN || !dial->addresses.count)
        return address_failed(ctx, dial, error->code, error->text);
    bsk_err err =
        bsk_after(ctx, dial->net->settings.link_timeout_ms,
                  BSK_MSG(bsk_dial_timer, &(bsk_dial_timer){dial->tag}), &dial->probe_timer);
    if (err) return err;
    return on_probed(ctx, dial,
                     bsk_zmtp_probe_start(ctx, &dial->probe, &dial->addresses.each[dial->tried]));
}

bsk_err bsk_dial_continue(bsk_ctx *ctx, bsk_dial *dial, bsk_msg mail) {
    if (BSK_AS(bsk_error, mail)) return on_error(ctx, dial, mail.value);
    if (BSK_AS(bsk_dial_timer, mail)) return on_probed(ctx, dial, BSK_PROBE_FAILED);
    if (BSK_AS(bsk_fd_ready, mail))
        return on_probed(ctx, dial, bsk_zmtp_probe_continue(ctx, &dial->probe));
    const bsk_socket_addresses *addresses = BSK_AS(bsk_socket_addresses, mail);
    if (!addresses) return BSK_OK;
    dial->addresses = *addresses;
    return try_address(ctx, dial);
}
