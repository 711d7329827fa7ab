/* The ZAP handler, which libzmq asks whether to admit each peer that dials in. */
#include "net/sockets.h"

#include <errno.h>
#include <stdio.h>
#include <zmq.h>

enum { REFUSAL_LOG_MS = 60000 };

/* The parts of a request, by ZeroMQ RFC 27. */
enum { ZAP_VERSION, ZAP_ID, ZAP_DOMAIN, ZAP_ADDRESS, ZAP_PEER, ZAP_MECHANISM, ZAP_KEY, ZAP_PARTS };

typedef struct {
    char data[64];
    size_t size;
} zap_part;

static bool receive_request(void *zap, zap_part parts[static ZAP_PARTS]) {
    memset(parts, 0, ZAP_PARTS * sizeof *parts);
    size_t i = 0;
    do {
        zap_part *part = i < ZAP_PARTS ? &parts[i++] : &(zap_part){0};
        int size = bsk_receive_part(zap, part->data, sizeof part->data - 1);
        if (size < 0) return false;
        part->size = (size_t)size < sizeof part->data ? (size_t)size : 0;
    } while (bsk_more_parts(zap));
    return true;
}

static void send_part(void *socket, bsk_bytes part, int flags) {
    while (zmq_send(socket, part.data, part.size, flags | ZMQ_DONTWAIT) < 0 && zmq_errno() == EINTR)
        continue;
}

/* Each key once a minute, and only the first few keys, so that nobody can flood the log. */
static void log_refusal(bsk_ctx *ctx, bsk_refusal_log *log, const bsk_curve_key *key,
                        const char *address) {
    int64_t now_ms = bsk_now_ms(ctx);
    if (now_ms >= log->until_ms) {
        log->count = 0;
        log->until_ms = now_ms + REFUSAL_LOG_MS;
    }
    bool quiet = log->count == BSK_COUNT_OF(log->keys);
    for (size_t i = 0; i < log->count; i++) quiet |= memcmp(&log->keys[i], key, sizeof *key) == 0;
    log->unlogged += quiet;
    if (quiet) return;
    log->keys[log->count++] = *key;
    char others[64] = "";
    if (log->unlogged)
        snprintf(others, sizeof others, " (%ju more refusals were not logged)",
                 (uintmax_t)log->unlogged);
    log->unlogged = 0;
    bsk_log(ctx, BSK_LOG_WARNING, "refused the key %s from %s: it is not allowed%s",
            bsk_key_print(key).text, address, others);
}

void bsk_zap_serve(bsk_sockets *sockets, bsk_ctx *ctx) {
    const bsk_net_settings *settings = sockets->settings;
    for (zap_part parts[ZAP_PARTS]; receive_request(sockets->zap, parts);) {
        bsk_curve_key key;
        memcpy(&key, parts[ZAP_KEY].data, sizeof key);
        bsk_key_text user = bsk_key_print(&key);
        bool admitted = !settings->encrypted ||
                        bsk_key_allowed(settings, (bsk_bytes){&key, parts[ZAP_KEY].size});
        if (!admitted) log_refusal(ctx, &sockets->refusals, &key, parts[ZAP_ADDRESS].data);
        send_part(sockets->zap, bsk_text("1.0"), ZMQ_SNDMORE);
        send_part(sockets->zap, (bsk_bytes){parts[ZAP_ID].data, parts[ZAP_ID].size}, ZMQ_SNDMORE);
        send_part(sockets->zap, bsk_text(admitted ? "200" : "400"), ZMQ_SNDMORE);
        send_part(sockets->zap, bsk_text(""), ZMQ_SNDMORE);
        send_part(sockets->zap, bsk_text(user.text), ZMQ_SNDMORE);
        send_part(sockets->zap, bsk_text(""), 0);
    }
}
