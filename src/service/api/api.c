/* Starting and stopping the API, on the main thread. */
#include "forwarding.h"
#include "program/report.h"
#include "server.h"

#include <busker/lifecycle.h>
#include <fcntl.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { MOST_PEM_BYTES = 1 << 20, CONNECT_MS = 10000, STOP_MS = 5000 };

static bool is_off(const api_settings *given) {
    return !given->address || strcmp(given->address, "off") == 0;
}

/* Ends the text with a NUL. */
static bsk_err read_pem(const char *path, bsk_buffer *out) {
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    uint8_t *text = fd < 0 ? NULL : bsk_buffer_reserve(out, NULL, MOST_PEM_BYTES + 1);
    ssize_t got = text ? 1 : -1;
    while (got > 0 && (got = read(fd, text + out->size, MOST_PEM_BYTES - out->size)) > 0)
        out->size += (size_t)got;
    bsk_err err = got < 0 ? fail_errno("cannot read %s", path) : BSK_OK;
    if (fd >= 0) close(fd);
    if (got < 0) return err;
    text[out->size] = '\0';
    if (strstr((const char *)text, "-----BEGIN ")) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s is not in PEM form", path);
}

static bsk_err read_certificate(const api_settings *given, bsk_buffer *cert, bsk_buffer *key) {
    if (!given->cert) return BSK_OK;
    bsk_err err = read_pem(given->cert, cert);
    return err ? err : read_pem(given->key, key);
}

bsk_err api_check(const api_settings *given, bool has_tokens) {
    if (is_off(given)) return BSK_OK;
    if (!given->cert != !given->key)
        return bsk_fail(BSK_EINVAL, "give both --api-cert and --api-key, or neither");
    ip_address address;
    bsk_err err = ip_find(given->address, &address);
    if (err) return err;
    if (!given->insecure && !ip_is_loopback(&address) && !(has_tokens && given->cert))
        return bsk_fail(BSK_EINVAL, "%s is not loopback, so the API needs %s, or --api-insecure",
                        given->address,
                        has_tokens    ? "--api-cert and --api-key"
                        : given->cert ? "a token in an [access] section"
                                      : "a token in an [access] section, --api-cert and --api-key");
    bsk_buffer cert = {0}, key = {0};
    err = read_certificate(given, &cert, &key);
    bsk_buffer_free(&cert, NULL);
    bsk_buffer_free(&key, NULL);
    return err;
}

static bsk_err take_port(api_server *self) {
    ip_address address;
    bsk_err err = ip_find(self->given->address, &address);
    if (err) return err;
    self->listener = ip_listen(&address);
    /* Connections inherit this, so a reader whose host has vanished is noticed in the end. */
    if (self->listener < 0 || !ip_of_socket(self->listener, &address) ||
        setsockopt(self->listener, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int)))
        return fail_errno("cannot serve the API on %s", self->given->address);
    self->url = ip_url(&address, self->given->cert);
    return BSK_OK;
}

bsk_err api_open(const api_settings *given, api_server **out) {
    *out = NULL;
    if (is_off(given)) return BSK_OK;
    api_server *self = malloc(sizeof *self);
    if (!self) return bsk_no_memory();
    *self = (api_server){.given = given,
                         .listener = -1,
                         .wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                         .hang_up_fd = epoll_create1(EPOLL_CLOEXEC),
                         .lock = PTHREAD_MUTEX_INITIALIZER,
                         .phase_changed = PTHREAD_COND_INITIALIZER};
    bsk_err err = self->wake_fd < 0 || self->hang_up_fd < 0 ? fail_errno("cannot serve the API")
                                                            : take_port(self);
    if (!err) err = read_certificate(given, &self->cert, &self->key);
    if (err) api_close(self);
    else *out = self;
    return err;
}

bsk_err api_serve(api_server *self, api_broker broker) {
    self->broker = broker;
    /* The service's own code may be using the descriptor of the broker's bsk_bus. */
    bsk_err err = bsk_bus_connect_node(broker.rt, bsk_this_node(broker.rt), CONNECT_MS, &self->bus);
    if (!err) err = bsk_bus_fd(self->bus, &(int){0});
    if (!err && broker.cluster) err = lease_receiver_spawn(self, &self->lease_receiver);
    if (!err) err = api_http_start(self);
    if (err) return err;
    self->has_thread = pthread_create(&self->thread, NULL, api_loop, self) == 0;
    if (!self->has_thread) return bsk_fail(BSK_ESYSTEM, "cannot start the API's thread");
    if (broker.guarded && !tokens_in_use(broker.tokens))
        bsk_log(broker.rt, BSK_LOG_WARNING,
                "the API refuses every request until an [access] section has a token");
    return BSK_OK;
}

const char *api_url(const api_server *self) {
    return self->url.text;
}

static void tell_loop(api_server *self, api_phase phase, bool tokens_changed) {
    if (!self) return;
    pthread_mutex_lock(&self->lock);
    self->wanted_phase = phase;
    self->tokens_changed |= tokens_changed;
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

void api_tokens_changed(api_server *self) {
    tell_loop(self, API_SERVING, true);
}

/* It waits, or a reader could hear of its channel's end, as a gap, before it is told the cause. */
void api_drain(api_server *self) {
    if (!self || !self->has_thread) return;
    tell_loop(self, API_DRAINING, false);
    pthread_mutex_lock(&self->lock);
    while (self->phase == API_SERVING) pthread_cond_wait(&self->phase_changed, &self->lock);
    pthread_mutex_unlock(&self->lock);
}

void api_close(api_server *self) {
    if (!self) return;
    if (self->has_thread) {
        tell_loop(self, API_CLOSING, false);
        pthread_join(self->thread, NULL);
    }
    if (self->daemon) MHD_stop_daemon(self->daemon);
    if (self->lease_receiver.node) {
        bsk_stop(self->broker.rt, self->lease_receiver);
        if (bsk_join(self->broker.rt, self->lease_receiver, STOP_MS, NULL))
            return; /* it uses this */
    }
    api_run_tasks(self);
    bsk_bus_close(self->bus); /* each loss has been told to its request */
    const int fds[] = {self->listener, self->wake_fd, self->hang_up_fd};
    for (size_t i = 0; i < BSK_COUNT_OF(fds); i++)
        if (fds[i] >= 0) close(fds[i]);
    bsk_buffer_free(&self->cert, NULL);
    bsk_buffer_free(&self->key, NULL);
    free(self);
}
