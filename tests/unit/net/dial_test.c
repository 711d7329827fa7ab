/* Dialling a host by name. This program stands in for the name server, so none is asked. */
#include "support/net_node.h"

#include <arpa/inet.h>
#include <busker/bus.h>
#include <dlfcn.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define DEAF_HOST "127.0.0.2"

static atomic_bool stalling;

/* The one name that it knows is "twice.test", which has two addresses. */
int getaddrinfo(const char *name, const char *service, const struct addrinfo *req,
                struct addrinfo **pai) {
    __typeof__(getaddrinfo) *real;
    *(void **)&real = dlsym(RTLD_NEXT, "getaddrinfo");
    if (inet_addr(name) != INADDR_NONE) return real(name, service, req, pai);
    if (req->ai_flags & AI_NUMERICHOST) return EAI_NONAME;
    while (stalling) usleep(1000);
    if (strcmp(name, "twice.test") != 0) return EAI_NONAME;
    int failure = real(DEAF_HOST, service, req, pai);
    return failure ? failure : real("127.0.0.1", service, req, &(*pai)->ai_next);
}

static void a_dial_goes_on_to_the_hosts_next_address(void **state) {
    world *w = *state;
    net_node *server = net_node_new(w, NET(.listen = FREE_PORT)), *client = net_node_new(w, NULL);
    uint16_t port = (uint16_t)strtol(strrchr(server->url, ':') + 1, NULL, 10);
    struct sockaddr_in address = {AF_INET, htons(port), .sin_addr = {inet_addr(DEAF_HOST)}};
    int deaf = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(deaf, (struct sockaddr *)&address, sizeof address), 0);
    (void)snprintf(server->url, sizeof server->url, "tcp://twice.test:%u", port);
    net_connect(client, server);
    net_assert_talks(client, server);
    close(deaf);
}

/* What a node is told of mail that it can send only by way of that URL. */
static record fate_of_mail(world *w, const char *url, int64_t link_timeout_ms) {
    net_node *node = net_node_new(w, NET(.peers = &(bsk_endpoint){url, NULL}, .peer_count = 1,
                                         .link_timeout_ms = link_timeout_ms));
    assert_ok(probe_send(node->probe, (bsk_pid){node->id + 1, node->probe->pid.id}, NOTE(1)));
    return expect(node->probe, "error(EUNREACHABLE)");
}

static void an_unknown_host_is_named(void **state) {
    assert_contains(fate_of_mail(*state, "tcp://absent.test:1", 0).text,
                    "cannot look up absent.test");
}

static void end_stall(void *unused) {
    (void)unused;
    stalling = false;
}

static void a_silent_name_server_is_given_up_on(void **state) {
    world_alloc(*state, 1, end_stall);
    stalling = true;
    assert_contains(fate_of_mail(*state, "tcp://absent.test:1", 100).text,
                    "looking the host up took too long");
}

static void a_list_of_brokers_is_bounded(void **state) {
    char urls[65 * sizeof "tcp://absent.test:1"], *end = urls;
    for (int i = 0; i < 65; i++)
        end = stpcpy(end, i ? ",tcp://absent.test:1" : "tcp://absent.test:1");
    assert_refusal(bsk_bus_connect(net_node_new(*state, NULL)->net, urls, 0, &(bsk_bus *){0}),
                   BSK_EINVAL, "over 64 URLs");
}

static void a_simulated_runtime_dials_nothing(void **state) {
    assert_refusal(net_try_start(*state, NULL), BSK_EINVAL, "join simulated runtimes with a hub");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dial_goes_on_to_the_hosts_next_address),
        cmocka_unit_test(an_unknown_host_is_named),
        cmocka_unit_test(a_silent_name_server_is_given_up_on),
        cmocka_unit_test(a_list_of_brokers_is_bounded),
    };
    const struct CMUnitTest simulated[] = {cmocka_unit_test(a_simulated_runtime_dials_nothing)};
    return RUN_ON_THREADS(tests) + RUN_ON_SIM(simulated);
}
