/* The network: links to other nodes over ZeroMQ, and the directory that finds them.
 * A URL is tcp://HOST:PORT, where HOST is a name, an IPv4 address or an [IPv6] one, or
 * ipc://PATH. */
#ifndef BUSKER_NET_H
#define BUSKER_NET_H

#include <busker/rights.h>
#include <busker/runtime.h>

typedef struct bsk_net bsk_net;

typedef struct {
    const char *url;
    const bsk_curve_key *key; /* the public key of the node there; default: `server_key` */
} bsk_endpoint;

typedef struct {
    size_t size;
    /* Where to accept links; by default nowhere. Port 0 picks a free one, and the host * means
     * every IPv4 interface. Off loopback it needs a `keypair`, or `insecure`. */
    const char *listen;
    /* The URL that others should dial. By default it is where it listens: the first address off
     * loopback, or else the first tcp://, or else the first. */
    const char *advertise;
    const char *name; /* what bsk_net_find knows this node by */

    /* The directory: a fixed list of nodes, a node to register with, or both. */
    const bsk_endpoint *peers;
    size_t peer_count;
    const char *directory; /* the URL of a broker, or of any node with `serve_directory` */
    bool serve_directory;

    const bsk_keypair *keypair;      /* with one, every link is encrypted */
    const bsk_curve_key *server_key; /* expected at each URL that has no key of its own */
    const bsk_curve_key *allowed;    /* with its own: who may dial in, or be dialled by name */
    size_t allowed_count;
    const bsk_rights *rights; /* more keys, which may do only what it says */
    bool insecure;            /* lets anyone who can reach the address in, unencrypted */

    int64_t heartbeat_ms;    /* default 1 s; shortened to a third of the peer's timeout */
    int64_t link_timeout_ms; /* silence that ends a link or a dial; default 10 s */
    size_t piece_bytes;      /* the largest frame sent; default 128 KiB, at most 1 MiB */

    /* More URLs like `listen`, up to 16 in all. The same keys and rights hold at each. */
    const char *const *also_listen;
    size_t also_listen_count;
    uint32_t socket_mode; /* of each ipc:// socket, such as 0660; default: by the umask */
} bsk_net_options;

/* Makes the network the runtime's dispatcher.
 * Owner: the runtime; valid until bsk_shutdown.
 * Blocks: to look up the host name in `listen`. Not for handlers. */
BSK_API bsk_err bsk_net_start(bsk_runtime *rt, const bsk_net_options *options, bsk_net **out);

/* Gives the error that bsk_net_start would find in the options, and opens nothing.
 * Blocks: to look up a host name in `listen`. */
BSK_API bsk_err bsk_net_check(const bsk_net_options *options);

/* Replaces the `rights` that it was started with. The link of each key whose access has changed is
 * ended, so that whatever its holder has open is judged anew. */
BSK_API bsk_err bsk_net_set_rights(bsk_net *net, const bsk_rights *rights);

/* Where it listens, with the real port, or NULL. Of several URLs, the first.
 * Owner: the network. */
BSK_API const char *bsk_net_url(const bsk_net *net);

/* The same for each URL, from 0, in the order of `listen` and `also_listen`. NULL after the last.
 */
BSK_API const char *bsk_net_url_at(const bsk_net *net, size_t index);

/* BSK_EINVAL, saying why, unless url is well formed. Nothing is looked up. */
BSK_API bsk_err bsk_url_check(const char *url);

/* Links to the node at url, trying again while nobody is there. If that link ends, mail for the
 * node dials it anew. Gives BSK_EUNREACHABLE at the timeout, and BSK_EDENIED at once if the keys
 * do not agree or an ipc:// socket's permissions refuse this process.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_net_connect(bsk_net *net, const char *url, int64_t timeout_ms, bsk_node *out);

/* Finds the node with that name in the directory, waiting for it to appear; else BSK_ENOTFOUND.
 * If several have registered under it, the latest counts.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_net_find(bsk_net *net, const char *name, int64_t timeout_ms, bsk_node *out);

#endif
