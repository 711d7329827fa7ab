#include "endpoint.h"

#include "program/report.h"

#include <arpa/inet.h>
#include <busker/net.h>
#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

enum { SCHEME_LENGTH = sizeof "tcp://" - 1, KEEPALIVE_IDLE_S = 30, KEEPALIVE_INTERVAL_S = 5 };

static const struct sockaddr *raw(const socket_address *address) {
    return (const struct sockaddr *)&address->raw;
}

/* NULL unless it is ipc://. */
static const char *path_of(const endpoint *self) {
    return self->addresses[0].raw.ss_family == AF_UNIX ? self->text + 1 + SCHEME_LENGTH : NULL;
}

static void add_address(endpoint *self, const void *address, socklen_t size) {
    if (self->count == ENDPOINT_ADDRESSES_MAX) return;
    memcpy(&self->addresses[self->count].raw, address, size);
    self->addresses[self->count++].size = size;
}

/* IPv4 first, as ZeroMQ programs have IPv6 off by default. */
bsk_err endpoint_look_up(endpoint *self) {
    const char *host = self->host;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM}, *found;
    int failure = getaddrinfo(host, self->port, &hints, &found);
    if (failure) return bsk_fail(BSK_ENET, "cannot look up %s: %s", host, gai_strerror(failure));
    self->count = 0;
    for (int ipv6 = 0; ipv6 < 2; ipv6++)
        for (const struct addrinfo *each = found; each; each = each->ai_next)
            if (each->ai_family == (ipv6 ? AF_INET6 : AF_INET))
                add_address(self, each->ai_addr, each->ai_addrlen);
    freeaddrinfo(found);
    return self->count ? BSK_OK : bsk_fail(BSK_ENET, "%s has no address", host);
}

static bool is_numeric(const char *host) {
    struct in6_addr parsed;
    return inet_pton(AF_INET, host, &parsed) == 1 || inet_pton(AF_INET6, host, &parsed) == 1;
}

static bsk_err parse_host_and_port(endpoint *self, char *host) {
    char *port = strrchr(host, ':');
    *port++ = '\0';
    if (*host == '[') *strchr(++host, ']') = '\0';
    bool any_host = strcmp(host, "*") == 0;
    port += strspn(port, "0");
    if (!self->binds && (any_host || !*port))
        return bsk_fail(BSK_EINVAL, "%s: port 0 and * are only for binding", self->text);
    snprintf(self->host, sizeof self->host, "%s", any_host ? "0.0.0.0" : host);
    snprintf(self->port, sizeof self->port, "%s", *port ? port : "0");
    self->is_named = !self->binds && !is_numeric(self->host);
    return self->is_named ? BSK_OK : endpoint_look_up(self);
}

bsk_err endpoint_parse(const char *text, endpoint *out) {
    *out = (endpoint){.binds = *text == '@'};
    if (*text != '@' && *text != '>')
        return bsk_fail(BSK_EINVAL, "bad endpoint '%s': begin with @ to bind or > to connect",
                        text);
    char url[sizeof out->text - 1];
    size_t length = (size_t)snprintf(url, sizeof url, "%s", text + 1);
    if (length >= sizeof url) return bsk_fail(BSK_EINVAL, "an endpoint is too long");
    bool tcp = strncmp(url, "tcp://", SCHEME_LENGTH) == 0;
    if (tcp && strcmp(url + length - 2, ":*") == 0) url[length - 1] = '0';
    bsk_err err = bsk_url_check(url);
    if (err) return err;
    snprintf(out->text, sizeof out->text, "%s", text);
    if (tcp) return parse_host_and_port(out, url + SCHEME_LENGTH);
    struct sockaddr_un path = {.sun_family = AF_UNIX};
    memcpy(path.sun_path, url + SCHEME_LENGTH, length - SCHEME_LENGTH);
    add_address(out, &path, sizeof path);
    return BSK_OK;
}

bool endpoint_is_local(const endpoint *self) {
    const struct sockaddr_storage *address = &self->addresses[0].raw;
    if (address->ss_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == 127;
    return address->ss_family == AF_UNIX ||
           IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static int new_socket(const socket_address *address) {
    return socket(address->raw.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static void set_option(int fd, int level, int name, int value) {
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

/* A busy worker sends nothing, so only TCP keepalives notice that its host has vanished. */
static int tuned(int fd) {
    if (fd < 0) return fd;
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_S);
    return fd;
}

int endpoint_accept(int listener) {
    return tuned(accept4(listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

int endpoint_dial(const endpoint *self, size_t address_index) {
    const socket_address *address = &self->addresses[address_index];
    int fd = tuned(new_socket(address));
    if (fd < 0 || connect(fd, raw(address), address->size) == 0 || errno == EINPROGRESS) return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* Removes only a socket on which nobody listens. Anything else stays, and the bind fails. */
static void remove_dead_socket(endpoint *self, const char *path) {
    struct stat found;
    if (lstat(path, &found) != 0 || !S_ISSOCK(found.st_mode)) return;
    int fd = endpoint_dial(self, 0);
    if (fd >= 0) close(fd);
    else if (errno == ECONNREFUSED) unlink(path);
}

static void note_real_port(endpoint *self, int fd) {
    socket_address bound = {.size = sizeof bound.raw};
    char *port = strrchr(self->text, ':') + 1;
    if (getsockname(fd, (struct sockaddr *)&bound.raw, &bound.size) == 0)
        getnameinfo(raw(&bound), bound.size, NULL, 0, port, sizeof "65535", NI_NUMERICSERV);
}

bsk_err endpoint_listen(endpoint *self, int *fd) {
    const socket_address *address = &self->addresses[0];
    if (path_of(self)) remove_dead_socket(self, path_of(self));
    int made = new_socket(address);
    if (made < 0) return fail_errno("cannot listen");
    set_option(made, SOL_SOCKET, SO_REUSEADDR, 1);
    if (bind(made, raw(address), address->size) != 0 || listen(made, SOMAXCONN) != 0) {
        bsk_err err = fail_errno("cannot listen");
        close(made);
        return err;
    }
    if (!path_of(self)) note_real_port(self, made);
    *fd = made;
    return BSK_OK;
}

void endpoint_stop_listening(const endpoint *self, int fd) {
    if (path_of(self)) unlink(path_of(self));
    close(fd);
}
