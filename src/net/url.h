/* URLs, and the numeric addresses that libzmq is given in their place. */
#ifndef BSK_NET_URL_H
#define BSK_NET_URL_H

#include <busker/bytes.h>
#include <sys/socket.h>

enum { BSK_URL_MAX = 280, BSK_HOST_MAX = 253, BSK_ADDRESSES_MAX = 4 };

typedef struct {
    bool ipc;
    uint16_t port;
    char host[BSK_HOST_MAX + 1]; /* without brackets; for ipc, the path */
} bsk_url;

bsk_err bsk_url_parse(bsk_bytes text, bsk_url *out);

typedef struct {
    char endpoint[128];
    bool ipv6, loopback, wildcard;
    struct sockaddr_storage raw; /* the same, for connect() */
    socklen_t raw_size;
} bsk_socket_address;

typedef struct {
    bsk_socket_address each[BSK_ADDRESSES_MAX]; /* IPv4 first */
    size_t count;
} bsk_socket_addresses;

/* Blocks if `look_up` is set. Without it, a host name gives BSK_ENOTFOUND. */
bsk_err bsk_url_resolve(const bsk_url *url, bool look_up, bsk_socket_addresses *out);

#endif
