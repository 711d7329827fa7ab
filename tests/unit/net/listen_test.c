/* Starting the network: its options, and each kind of address. */
#include "net/net.h"
#include "support/net_node.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#define assert_refused(w, code, cause, ...)                   \
    do {                                                      \
        assert_err(net_try_start(w, NET(__VA_ARGS__)), code); \
        assert_contains(bsk_detail(), cause);                 \
    } while (0)

static void assert_serves(world *w, const net_node *server) {
    net_node *client = net_node_new(w, NULL);
    assert_null(bsk_net_url(client->net));
    net_connect(client, server);
    net_assert_talks(client, server);
    net_assert_talks(server, client);
}

static void bad_options_are_refused_by_name(void **state) {
    world *w = *state;
    bsk_keypair own = net_keypair(), odd = {own.public_key, net_keypair().secret_key};
    assert_refused(w, BSK_EINVAL, "no port", .listen = "tcp://127.0.0.1");
    assert_refused(w, BSK_EINVAL, "bad URL", .advertise = "here");
    assert_refused(w, BSK_EINVAL, "only for listening", .directory = FREE_PORT);
    assert_refused(w, BSK_EINVAL, "bad URL", .peers = &(bsk_endpoint){0}, .peer_count = 1);
    assert_refused(w, BSK_EINVAL, "another", .directory = "ipc://x", .serve_directory = true);
    assert_refused(w, BSK_EINVAL, "name", .name = "two\nlines");
    assert_refused(w, BSK_EINVAL, "heartbeat", .heartbeat_ms = BSK_FOREVER);
    assert_refused(w, BSK_EINVAL, "timeout", .link_timeout_ms = INT64_MAX);
    assert_refused(w, BSK_EINVAL, "1 MiB", .piece_bytes = (1 << 20) + 1);
    assert_refused(w, BSK_EINVAL, "keypair", .server_key = &own.public_key);
    assert_refused(w, BSK_EINVAL, "allowed key", .listen = FREE_PORT, .keypair = &own);
    const char *urls[BSK_LISTEN_MAX] = {FREE_PORT};
    assert_refused(w, BSK_EINVAL, "allowed key", .also_listen = urls, .also_listen_count = 1,
                   .keypair = &own);
    assert_refused(w, BSK_EINVAL, "bad URL", .also_listen = urls, .also_listen_count = 2);
    for (size_t i = 0; i < COUNT_OF(urls); i++) urls[i] = FREE_PORT;
    assert_refused(w, BSK_EINVAL, "at most 16", .listen = FREE_PORT, .also_listen = urls,
                   .also_listen_count = COUNT_OF(urls));
    assert_refused(w, BSK_EINVAL, "socket_mode", .socket_mode = 660);
    assert_refused(w, BSK_EINVAL, "does not belong", .keypair = &odd);
    assert_refused(w, BSK_EINVAL, "no server key", .keypair = &own, .directory = "ipc://x");
}

static void a_second_network_is_refused_and_the_first_goes_on(void **state) {
    world *w = *state;
    net_node *node = net_node_new(w, NET(.listen = FREE_PORT));
    bsk_net *second;
    assert_err(bsk_net_start(node->rt, NULL, &second), BSK_EEXISTS);
    assert_serves(w, node);
}

static void a_host_name_serves_for_listening_and_for_dialling(void **state) {
    world *w = *state;
    net_node *server = net_node_new(w, NET(.listen = "tcp://localhost:0"));
    long port = strtol(strrchr(server->url, ':') + 1, NULL, 10);
    (void)snprintf(server->url, sizeof server->url, "tcp://localhost:%ld", port);
    assert_serves(w, server);
}

static void ipv6_serves(void **state) {
    world *w = *state;
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    int fd = socket(AF_INET6, SOCK_STREAM, 0);
    bool available = fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) == 0;
    if (fd >= 0) close(fd);
    if (!available) {
        print_message("this machine has no IPv6 loopback\n");
        skip();
    }
    net_node *server = net_node_new(w, NET(.listen = "tcp://[::1]:0"));
    assert_contains(server->url, "tcp://[::1]:");
    assert_serves(w, server);
}

static void a_port_in_use_is_refused_and_free_at_once_after_shutdown(void **state) {
    world *w = *state;
    net_node *owner = net_node_new(w, NET(.listen = FREE_PORT));
    assert_refused(w, BSK_EEXISTS, "in use", .listen = owner->url);
    assert_contains(bsk_detail(), owner->url);
    assert_serves(w, owner);
    world_shut_down(w, owner->rt);
    assert_serves(w, net_node_new(w, NET(.listen = owner->url)));
}

typedef struct {
    char folder[32], url[64];
    struct sockaddr_un address;
} place;

static place new_place(void) {
    place made = {.folder = P_tmpdir "/busker-XXXXXX", .address.sun_family = AF_UNIX};
    assert_non_null(mkdtemp(made.folder));
    (void)snprintf(made.url, sizeof made.url, "ipc://%s/socket", made.folder);
    (void)snprintf(made.address.sun_path, sizeof made.address.sun_path, "%s/socket", made.folder);
    return made;
}

static void ipc_has_one_owner_who_leaves_nothing_behind(void **state) {
    world *w = *state;
    place at = new_place();
    net_node *owner = net_node_new(w, NET(.listen = at.url));
    assert_string_equal(owner->url, at.url);
    assert_refused(w, BSK_EEXISTS, "in use", .listen = at.url);
    assert_serves(w, owner);
    world_shut_down(w, owner->rt);
    assert_int_equal(rmdir(at.folder), 0);
    assert_refused(w, BSK_ESYSTEM, "No such file", .listen = at.url);
}

static void ipc_spares_an_ordinary_file(void **state) {
    world *w = *state;
    place at = new_place();
    const char *path = at.address.sun_path;
    assert_int_equal(close(creat(path, 0600)), 0);
    assert_refused(w, BSK_EEXISTS, "not a socket", .listen = at.url);
    struct stat found;
    assert_true(stat(path, &found) == 0 && S_ISREG(found.st_mode));
    assert_true(unlink(path) == 0 && rmdir(at.folder) == 0);
}

static void ipc_spares_a_live_socket_and_replaces_a_dead_one(void **state) {
    world *w = *state;
    place at = new_place();
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&at.address, sizeof at.address), 0);
    assert_int_equal(listen(fd, 8), 0);
    assert_refused(w, BSK_EEXISTS, "in use", .listen = at.url);
    int caller = socket(AF_UNIX, SOCK_STREAM, 0);
    assert_int_equal(connect(caller, (struct sockaddr *)&at.address, sizeof at.address), 0);
    close(caller);
    close(fd);
    net_node *heir = net_node_new(w, NET(.listen = at.url));
    assert_serves(w, heir);
    world_shut_down(w, heir->rt);
    assert_int_equal(rmdir(at.folder), 0);
}

static void ipc_outlives_each_failed_allocation(void **state) {
    world *w = *state;
    place at = new_place(), far_at = new_place();
    test_heap *heap = world_alloc(w, sizeof *heap, NULL);
    bsk_runtime_options options = {sizeof options, .allocator = heap_allocator(heap), .workers = 1};
    net_node *far = net_node_new(w, NET(.listen = far_at.url));
    for (int dials = 0; dials < 2; dials++) {
        for (long nth = 1, refused = -1; refused != heap->refused; nth++) {
            refused = heap->refused;
            bsk_runtime *rt = world_add_runtime(w, &options);
            bsk_net *net;
            assert_ok(bsk_net_start(rt, NET(.listen = at.url), &net));
            assert_ok(bsk_net_connect(net, at.url, PATIENCE_MS, NULL)); /* it has started */
            bsk_net *from = dials ? net : far->net;
            const char *to = dials ? far_at.url : at.url;
            heap_fail_nth(heap, nth);
            bsk_net_connect(from, to, PATIENCE_MS, NULL);
            heap_heal(heap);
            WAIT_UNTIL(w, !bsk_net_connect(from, to, PATIENCE_MS, NULL));
            world_shut_down(w, rt);
            assert_int_equal(heap->blocks, 0);
        }
    }
    assert_true(heap->refused > 2);
    world_shut_down(w, far->rt);
    assert_true(rmdir(at.folder) == 0 && rmdir(far_at.folder) == 0);
}

static void each_address_serves_and_the_port_is_advertised(void **state) {
    world *w = *state;
    place first = new_place(), last = new_place();
    const char *more[] = {FREE_PORT, last.url};
    net_node *server = net_node_new(w, NET(.listen = first.url, .also_listen = more,
                                           .also_listen_count = 2, .socket_mode = 0660));
    assert_string_equal(server->url, first.url);
    assert_string_equal(bsk_net_url_at(server->net, 2), last.url);
    assert_null(bsk_net_url_at(server->net, 3));
    assert_string_equal(server->net->settings.advertise, bsk_net_url_at(server->net, 1));
    struct stat found;
    assert_int_equal(stat(last.address.sun_path, &found), 0);
    assert_int_equal(found.st_mode & 0777, 0660);
    for (size_t i = 0; i < 3; i++) {
        (void)snprintf(server->url, sizeof server->url, "%s", bsk_net_url_at(server->net, i));
        assert_serves(w, server);
    }
    world_shut_down(w, server->rt);
    assert_true(rmdir(first.folder) == 0 && rmdir(last.folder) == 0);
}

static void one_address_that_fails_leaves_none_open(void **state) {
    world *w = *state;
    place at = new_place();
    const char *more[] = {at.url, "tcp://*:0"};
    assert_refused(w, BSK_EEXISTS, "in use", .listen = at.url, .also_listen = more,
                   .also_listen_count = 1, .socket_mode = 0600);
    assert_refused(w, BSK_EDENIED, "tcp://*:0", .also_listen = more, .also_listen_count = 2);
    assert_int_equal(rmdir(at.folder), 0);
}

static void connect_keeps_trying_until_its_timeout(void **state) {
    world *w = *state;
    place at = new_place();
    net_node *client = net_node_new(w, NULL);
    int64_t began_ms = real_ms();
    assert_err(bsk_net_connect(client->net, at.url, 200, NULL), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), at.url);
    assert_true(real_ms() - began_ms >= 199);
    assert_err(bsk_net_connect(client->net, FREE_PORT, PATIENCE_MS, NULL), BSK_EINVAL);
    assert_int_equal(rmdir(at.folder), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(a_second_network_is_refused_and_the_first_goes_on),
        cmocka_unit_test(a_host_name_serves_for_listening_and_for_dialling),
        cmocka_unit_test(ipv6_serves),
        cmocka_unit_test(a_port_in_use_is_refused_and_free_at_once_after_shutdown),
        cmocka_unit_test(ipc_has_one_owner_who_leaves_nothing_behind),
        cmocka_unit_test(ipc_spares_an_ordinary_file),
        cmocka_unit_test(ipc_spares_a_live_socket_and_replaces_a_dead_one),
        cmocka_unit_test(ipc_outlives_each_failed_allocation),
        cmocka_unit_test(each_address_serves_and_the_port_is_advertised),
        cmocka_unit_test(one_address_that_fails_leaves_none_open),
        cmocka_unit_test(connect_keeps_trying_until_its_timeout),
    };
    return RUN_ON_THREADS(tests);
}
