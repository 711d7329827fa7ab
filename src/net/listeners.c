#include "net/listeners.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

static bool someone_listens_at(const bsk_socket_address *address) {
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    bool listens = connect(fd, (const struct sockaddr *)&address->raw, address->raw_size) == 0 ||
                   errno == EAGAIN;
    close(fd);
    return listens;
}

/* Only a dead socket may be replaced: never a document, or a socket that is in use. */
static bsk_err claim_path(const char *path, const bsk_socket_address *address, int *path_lock) {
    struct stat found;
    bool exists = lstat(path, &found) == 0;
    if (exists && !S_ISSOCK(found.st_mode))
        return bsk_fail(BSK_EEXISTS, "%s exists and is not a socket", path);
    char lock_path[BSK_URL_MAX];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0) return bsk_system_failure(lock_path, errno);
    if (flock(lock, LOCK_EX | LOCK_NB) == 0 && !(exists && someone_listens_at(address))) {
        *path_lock = lock;
        return BSK_OK;
    }
    close(lock);
    return bsk_fail(BSK_EEXISTS, "address already in use");
}

static void release_path(const char *path, int path_lock) {
    char lock_path[BSK_URL_MAX + sizeof ".lock"];
    snprintf(lock_path, sizeof lock_path, "%s.lock", path);
    unlink(path);
    unlink(lock_path);
    close(path_lock);
}

static bsk_err find_place(const bsk_net_settings *settings, const char *text,
                          bsk_socket_address *out) {
    bsk_url url;
    bsk_socket_addresses addresses;
    bsk_err err = bsk_url_parse(bsk_text(text), &url);
    if (!err) err = bsk_url_resolve(&url, true, &addresses);
    if (err) return err;
    *out = addresses.each[0];
    if (out->loopback || settings->encrypted || settings->insecure) return BSK_OK;
    return bsk_fail(BSK_EDENIED, "it is not loopback, so it needs keys, or else `insecure`");
}

/* Finds every address before any is bound, so that a node that is refused one has opened none. */
static bsk_err find_places(const bsk_net_settings *settings,
                           bsk_socket_address out[static BSK_LISTEN_MAX]) {
    for (size_t i = 0; i < settings->listen_count; i++) {
        bsk_err err = find_place(settings, settings->listen[i], &out[i]);
        if (err) return bsk_wrap(err, "cannot listen on %s", settings->listen[i]);
    }
    return BSK_OK;
}

bsk_err bsk_net_check(const bsk_net_options *options) {
    bsk_net_settings settings;
    bsk_socket_address addresses[BSK_LISTEN_MAX];
    bsk_err err = bsk_settings_read(&settings, NULL, options);
    if (!err) err = find_places(&settings, addresses);
    bsk_settings_free(&settings);
    return err;
}

/* The mode is set before listening, so that nobody whom only the umask lets in can connect. */
static bsk_err listen_at_path(const char *path, const bsk_socket_address *address, mode_t mode,
                              int *out) {
    unlink(path); /* a dead socket, if anything: the path has been claimed */
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0 && bind(fd, (const struct sockaddr *)&address->raw, address->raw_size) == 0 &&
        (!mode || chmod(path, mode) == 0) && listen(fd, BSK_LISTEN_BACKLOG) == 0) {
        *out = fd;
        return BSK_OK;
    }
    bsk_err err = bsk_system_failure(path, errno);
    if (fd >= 0) close(fd);
    return err;
}

static const char *path_of(const bsk_binding *binding) {
    return binding->url + strlen("ipc://");
}

static bsk_err bind_to(bsk_sockets *sockets, const bsk_socket_address *address, bsk_binding *out) {
    const bsk_net_settings *settings = sockets->settings;
    *out = (bsk_binding){.ipc = address->raw.ss_family == AF_UNIX,
                         .loopback = address->loopback,
                         .wildcard = address->wildcard,
                         .path_lock = -1,
                         .fd = -1};
    bsk_put(out->url, bsk_text(address->endpoint));
    if (!out->ipc) return bsk_sockets_listen(sockets, address, -1, out->url);
    bsk_err err = claim_path(path_of(out), address, &out->path_lock);
    if (!err) err = listen_at_path(path_of(out), address, settings->socket_mode, &out->fd);
    if (err || bsk_is_native(settings, address)) return err;
    err = bsk_sockets_listen(sockets, address, out->fd, out->url);
    if (!err) out->fd = -1;
    return err;
}

bsk_err bsk_listeners_open(bsk_listeners *listeners, bsk_sockets *sockets) {
    const bsk_net_settings *settings = sockets->settings;
    bsk_socket_address addresses[BSK_LISTEN_MAX] = {0};
    bsk_err err = find_places(settings, addresses);
    for (size_t i = 0; !err && i < settings->listen_count; i++) {
        err = bind_to(sockets, &addresses[i], &listeners->each[listeners->count++]);
        if (err) return bsk_wrap(err, "cannot listen on %s", settings->listen[i]);
    }
    return err;
}

void bsk_listeners_close(bsk_listeners *listeners) {
    for (size_t i = 0; i < listeners->count; i++) {
        const bsk_binding *binding = &listeners->each[i];
        if (binding->fd >= 0) close(binding->fd);
        if (binding->path_lock >= 0) release_path(path_of(binding), binding->path_lock);
    }
}
