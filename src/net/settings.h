/* The network's options, checked and copied. Only the keyring changes once it has started. */
#ifndef BSK_NET_SETTINGS_H
#define BSK_NET_SETTINGS_H

#include "base/text.h"
#include "net/keyring.h"
#include "net/url.h"
#include <busker/net.h>

enum {
    BSK_PIECE_MAX = 1 << 20,
    BSK_FRAME_MAX = BSK_PIECE_MAX + 1024,
    BSK_LISTEN_MAX = 16,
    BSK_LISTEN_BACKLOG = 4096,
    BSK_LINGER_MS = 1000, /* for the last frames of a connection that is closed cleanly */
};

/* A URL to dial, with the key expected there. */
typedef struct {
    char url[BSK_URL_MAX];
    bool has_key;
    bsk_curve_key key;
} bsk_destination;

typedef struct {
    const bsk_allocator *mem;
    char name[BSK_NAME_MAX + 1];
    char listen[BSK_LISTEN_MAX][BSK_URL_MAX];
    size_t listen_count;
    uint32_t socket_mode;
    char advertise[BSK_URL_MAX], directory[BSK_URL_MAX];
    bsk_destination *peers;
    size_t peer_count;
    bool serve_directory;

    bool encrypted, has_server_key, insecure;
    bsk_keypair keypair;
    bsk_curve_key server_key;
    bsk_curve_key *trusted; /* the allowed keys, and its own: a cluster's nodes may share one */
    size_t trusted_count;
    bsk_rights *keyring; /* NULL unless it is encrypted */

    int64_t heartbeat_ms, link_timeout_ms;
    size_t piece_bytes;
} bsk_net_settings;

/* After a failure too, the caller frees it. */
bsk_err bsk_settings_read(bsk_net_settings *settings, const bsk_allocator *mem,
                          const bsk_net_options *options);
void bsk_settings_free(bsk_net_settings *settings);

bool bsk_key_allowed(const bsk_net_settings *settings, bsk_bytes key);

/* With no key given, it takes that of a peer with the same URL, or else the server key. */
bsk_err bsk_destination_of(const bsk_net_settings *settings, bsk_bytes url,
                           const bsk_curve_key *key, bsk_destination *out);

#endif
