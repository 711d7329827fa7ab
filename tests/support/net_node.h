/* Runtimes of a world, joined by real sockets on loopback. For RUN_ON_THREADS only. */
#ifndef SUPPORT_NET_NODE_H
#define SUPPORT_NET_NODE_H

#include "support/probe.h"

#include <busker/net.h>

#define FREE_PORT "tcp://127.0.0.1:0"
#define NET(...) BSK_OPTIONS(bsk_net_options, __VA_ARGS__)

typedef struct {
    bsk_runtime *rt;
    bsk_net *net;
    bsk_node id;
    char url[280]; /* outlives the node; empty if it does not listen */
    probe *probe;
} net_node;

/* The world owns it. `options` may be NULL. */
net_node *net_node_new(world *w, const bsk_net_options *options);

/* What bsk_net_start gives in a runtime of its own, which is then shut down. Keeps the detail. */
bsk_err net_try_start(world *w, const bsk_net_options *options);

void net_connect(const net_node *from, const net_node *to);

/* A query crosses and its answer comes back. */
void net_assert_talks(const net_node *from, const net_node *to);

/* Runs the tests twice: with net_free_url giving tcp:// URLs, and then ipc:// ones. */
#define RUN_ON_EACH_TRANSPORT(tests) net_run_tests(tests, COUNT_OF(tests))
int net_run_tests(const struct CMUnitTest *tests, size_t count);

/* A URL to listen on, valid until the next call. */
const char *net_free_url(void);

bsk_keypair net_keypair(void);

#endif
