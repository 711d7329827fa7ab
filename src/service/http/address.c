#include "address.h"

#include "program/units.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"
#define IPV6_CHARACTERS "abcdefABCDEF0123456789.:"

bool authority_parse(const char *text, authority *out) {
    bool bracketed = *text == '[';
    const char *host = text + bracketed;
    size_t length = *text == '*' ? 1 : strspn(host, bracketed ? IPV6_CHARACTERS : NAME_CHARACTERS);
    if (!length || length > HOST_MAX || (bracketed && host[length] != ']')) return false;
    *out = (authority){.port = NO_PORT};
    memcpy(out->host, host, length);
    const char *rest = host + length + bracketed;
    if (!*rest) return true;
    uint64_t port;
    if (*rest != ':' || parse_count(rest + 1, &port) || port > UINT16_MAX) return false;
    out->port = (int)port;
    return true;
}

bool ip_parse(const char *host, ip_address *out) {
    *out = (ip_address){.v6.sin6_family = AF_INET6};
    if (inet_pton(AF_INET6, host, &out->v6.sin6_addr) == 1) return true;
    out->v4.sin_family = AF_INET;
    return inet_pton(AF_INET, host, &out->v4.sin_addr) == 1;
}

/* IPv4 first: a browser tries both for `localhost`, but many other clients do not. */
static bsk_err look_up(const char *host, ip_address *out) {
    struct addrinfo *found;
    int result = getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found);
    if (result) return bsk_fail(BSK_ENET, "cannot look up %s: %s", host, gai_strerror(result));
    const struct addrinfo *best = found;
    while (best->ai_family != AF_INET && best->ai_next) best = best->ai_next;
    memcpy(out, best->ai_addr, best->ai_addrlen);
    freeaddrinfo(found);
    return BSK_OK;
}

static bsk_err parse_address(const char *text, authority *out) {
    if (authority_parse(text, out) && out->port != NO_PORT) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is neither HOST:PORT nor off", text);
}

bsk_err http_check_address(const char *text) {
    return strcmp(text, "off") == 0 ? BSK_OK : parse_address(text, &(authority){0});
}

bsk_err http_check_host(const char *text) {
    authority name;
    if (authority_parse(text, &name) && name.port == NO_PORT && *name.host != '*') return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is not a host, with no scheme or port", text);
}

bsk_err ip_find(const char *text, ip_address *out) {
    authority where = {0};
    bsk_err err = parse_address(text, &where);
    if (err) return err;
    const char *host = strcmp(where.host, "*") == 0 ? "0.0.0.0" : where.host;
    err = ip_parse(host, out) ? BSK_OK : look_up(host, out);
    out->v4.sin_port = htons((uint16_t)where.port); /* both families keep it here */
    return err;
}

/* An IPv4 address in its mapped form, as a socket that takes both families reports it. */
static struct in6_addr as_ipv6(const ip_address *address) {
    if (address->any.sa_family == AF_INET6) return address->v6.sin6_addr;
    struct in6_addr mapped = {.s6_addr = {[10] = 0xff, [11] = 0xff}};
    memcpy(&mapped.s6_addr[12], &address->v4.sin_addr, sizeof address->v4.sin_addr);
    return mapped;
}

bool ip_is_loopback(const ip_address *address) {
    struct in6_addr host = as_ipv6(address);
    return IN6_IS_ADDR_LOOPBACK(&host) ||
           (IN6_IS_ADDR_V4MAPPED(&host) && host.s6_addr[12] == IN_LOOPBACKNET);
}

bool ip_same_host(const ip_address *a, const ip_address *b) {
    struct in6_addr first = as_ipv6(a), second = as_ipv6(b);
    return IN6_ARE_ADDR_EQUAL(&first, &second);
}

bool ip_of_socket(int fd, ip_address *out) {
    *out = (ip_address){.v6 = {0}};
    return getsockname(fd, &out->any, &(socklen_t){sizeof *out}) == 0;
}

int ip_listen(const ip_address *address) {
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd < 0) return -1;
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, sizeof *address) == 0 && listen(fd, SOMAXCONN) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

url_text ip_url(const ip_address *address, bool tls) {
    bool v6 = address->any.sa_family == AF_INET6;
    char host[INET6_ADDRSTRLEN] = "";
    if (v6) inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof host);
    else inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof host);
    url_text url;
    snprintf(url.text, sizeof url.text, v6 ? "%s://[%s]:%u" : "%s://%s:%u", tls ? "https" : "http",
             host, ntohs(address->v4.sin_port));
    return url;
}
