#include "net/url.h"

#include "base/memory.h"
#include "base/text.h"
#include <arpa/inet.h>
#include <busker/net.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>

enum { LONGEST_PATH = 107, SCHEME_LENGTH = 6 };

#define DIGITS "0123456789"
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS ".-_"

/* These return what is wrong, or NULL. */

static const char *parse_path(const char *path, bsk_url *out) {
    if (!*path || *path == '@' || *path == '*') return "expected a file's path after ipc://";
    if (strlen(path) > LONGEST_PATH) return "a socket's path has at most 107 bytes";
    out->ipc = true;
    bsk_put(out->host, bsk_text(path));
    return NULL;
}

static const char *check_host(const char *host, bool bracketed) {
    struct in6_addr number;
    char address[BSK_HOST_MAX + 1] = "";
    bsk_put(address, (bsk_bytes){host, strcspn(host, "%")}); /* without its zone */
    if (bracketed) return inet_pton(AF_INET6, address, &number) == 1 ? NULL : "bad IPv6 address";
    if (strchr(host, ':')) return "an IPv6 address goes in [brackets]";
    if (!host[strspn(host, DIGITS ".")])
        return inet_pton(AF_INET, host, &number) == 1 ? NULL : "bad IPv4 address";
    return host[strspn(host, HOST_CHARACTERS)] && strcmp(host, "*") != 0 ? "bad host name" : NULL;
}

static const char *parse_host_and_port(const char *text, bsk_url *out) {
    const char *colon = strrchr(text, ':');
    if (!colon || strchr(colon, ']')) return "it has no port";
    size_t digits = strspn(colon + 1, DIGITS);
    unsigned long port = strtoul(colon + 1, NULL, 10);
    if (digits == 0 || digits > 5 || colon[1 + digits] || port > UINT16_MAX)
        return "the port must be a number up to 65535";
    out->port = (uint16_t)port;
    size_t bracket = *text == '[' && colon[-1] == ']';
    bsk_bytes host = {text + bracket, (size_t)(colon - text) - 2 * bracket};
    if (host.size == 0) return "it has no host";
    if (host.size > BSK_HOST_MAX) return "the host name is too long";
    bsk_put(out->host, host);
    return check_host(out->host, bracket);
}

bsk_err bsk_url_parse(bsk_bytes text, bsk_url *out) {
    *out = (bsk_url){0};
    char line[BSK_URL_MAX];
    size_t length = bsk_copy_line(line, sizeof line, text);
    const char *flaw = "expected tcp://HOST:PORT or ipc://PATH";
    if (text.size >= sizeof line) flaw = "it is too long";
    else if (!bsk_bytes_equal(text, (bsk_bytes){line, length})) flaw = "it is not plain text";
    else if (strncmp(line, "ipc://", SCHEME_LENGTH) == 0)
        flaw = parse_path(line + SCHEME_LENGTH, out);
    else if (strncmp(line, "tcp://", SCHEME_LENGTH) == 0)
        flaw = parse_host_and_port(line + SCHEME_LENGTH, out);
    return flaw ? bsk_fail(BSK_EINVAL, "bad URL '%s': %s", line, flaw) : BSK_OK;
}

bsk_err bsk_url_check(const char *url) {
    return bsk_url_parse(bsk_text(url), &(bsk_url){0});
}

static void add_address(bsk_socket_addresses *out, const struct addrinfo *found, uint16_t port) {
    char host[INET6_ADDRSTRLEN + 32];
    if (out->count == BSK_ADDRESSES_MAX ||
        getnameinfo(found->ai_addr, found->ai_addrlen, host, sizeof host, NULL, 0, NI_NUMERICHOST))
        return;
    bsk_socket_address *address = &out->each[out->count++];
    address->ipv6 = found->ai_family == AF_INET6;
    address->loopback = address->ipv6 ? strcmp(host, "::1") == 0 : strncmp(host, "127.", 4) == 0;
    address->wildcard = strcmp(host, address->ipv6 ? "::" : "0.0.0.0") == 0;
    snprintf(address->endpoint, sizeof address->endpoint,
             address->ipv6 ? "tcp://[%s]:%u" : "tcp://%s:%u", host, port);
    memcpy(&address->raw, found->ai_addr, found->ai_addrlen);
    address->raw_size = found->ai_addrlen;
}

bsk_err bsk_url_resolve(const bsk_url *url, bool look_up, bsk_socket_addresses *out) {
    *out = (bsk_socket_addresses){0};
    if (url->ipc) {
        bsk_socket_address *address = &out->each[out->count++];
        address->loopback = true;
        snprintf(address->endpoint, sizeof address->endpoint, "ipc://%.*s", LONGEST_PATH,
                 url->host);
        struct sockaddr_un path = {.sun_family = AF_UNIX};
        bsk_put(path.sun_path, bsk_text(url->host));
        memcpy(&address->raw, &path, sizeof path);
        address->raw_size = sizeof path;
        return BSK_OK;
    }
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = look_up ? 0 : AI_NUMERICHOST};
    struct addrinfo *found;
    char port[sizeof "65535"];
    snprintf(port, sizeof port, "%u", url->port);
    int failure = getaddrinfo(strcmp(url->host, "*") ? url->host : "0.0.0.0", port, &hints, &found);
    if (failure)
        return bsk_fail(look_up ? BSK_EUNREACHABLE : BSK_ENOTFOUND, "cannot look up %s: %s",
                        url->host, gai_strerror(failure));
    for (int ipv6 = 0; ipv6 < 2; ipv6++)
        for (const struct addrinfo *each = found; each; each = each->ai_next)
            if (each->ai_family == (ipv6 ? AF_INET6 : AF_INET)) add_address(out, each, url->port);
    freeaddrinfo(found);
    return out->count ? BSK_OK : bsk_fail(BSK_EUNREACHABLE, "%s has no address", url->host);
}
