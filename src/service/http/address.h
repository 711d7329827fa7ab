/* HOST:PORT, as in --http, --api and in a request's Host, and the socket that listens there. */
#ifndef SERVICE_HTTP_ADDRESS_H
#define SERVICE_HTTP_ADDRESS_H

#include <busker/error.h>
#include <netinet/in.h>

enum { HOST_MAX = 253, NO_PORT = -1 };

typedef struct {
    char host[HOST_MAX + 1]; /* an IPv6 address has lost its brackets */
    int port;
} authority;

/* HOST or HOST:PORT. */
bool authority_parse(const char *text, authority *out);

typedef union {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} ip_address;

/* Only from digits: it looks nothing up. */
bool ip_parse(const char *host, ip_address *out);

/* For the rows of a table of options: HOST:PORT or off, and a host alone. */
bsk_err http_check_address(const char *text);
bsk_err http_check_host(const char *text);

/* From HOST:PORT, where `*` is every IPv4 interface. Blocks, to look up a name. */
bsk_err ip_find(const char *text, ip_address *out);

bool ip_is_loopback(const ip_address *address);
bool ip_same_host(const ip_address *a, const ip_address *b);

/* The near end of a socket. */
bool ip_of_socket(int fd, ip_address *out);

/* Gives the socket, or -1 with errno set. */
int ip_listen(const ip_address *address);

typedef struct {
    char text[INET6_ADDRSTRLEN + sizeof "https://[]:65535"];
} url_text;

url_text ip_url(const ip_address *address, bool tls);

#endif
