/* The transport may run on a thread of the program's, where signals interrupt libzmq. This program
 * stands in for them: each of these calls fails with EINTR before it succeeds. */
#include "support/net_node.h"

#include <dlfcn.h>
#include <errno.h>
#include <zmq.h>

#define INTERRUPT_THEN_CALL(function, ...)         \
    static _Thread_local unsigned calls;           \
    __typeof__(function) *real;                    \
    *(void **)&real = dlsym(RTLD_NEXT, #function); \
    if (calls++ % 2) return real(__VA_ARGS__);     \
    errno = EINTR;                                 \
    return -1

int zmq_connect(void *s_, const char *addr_) {
    INTERRUPT_THEN_CALL(zmq_connect, s_, addr_);
}

int zmq_bind(void *s_, const char *addr_) {
    INTERRUPT_THEN_CALL(zmq_bind, s_, addr_);
}

int zmq_socket_monitor(void *s_, const char *addr_, int events_) {
    INTERRUPT_THEN_CALL(zmq_socket_monitor, s_, addr_, events_);
}

static void a_signal_fails_neither_listening_nor_dialling(void **state) {
    world *w = *state;
    net_node *server = net_node_new(w, NET(.listen = FREE_PORT)), *client = net_node_new(w, NULL);
    net_connect(client, server);
    net_assert_talks(client, server);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_signal_fails_neither_listening_nor_dialling),
    };
    return RUN_ON_THREADS(tests);
}
