#include "support/net_node.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static const char *socket_folder; /* NULL while the tests run over tcp:// */

int net_run_tests(const struct CMUnitTest *tests, size_t count) {
    int failed = world_run_tests(tests, count, false);
    char folder[] = P_tmpdir "/busker-XXXXXX";
    socket_folder = mkdtemp(folder);
    if (!socket_folder) return failed + 1;
    print_message("again, over ipc://\n");
    failed += world_run_tests(tests, count, false);
    socket_folder = NULL;
    return failed + (rmdir(folder) != 0);
}

const char *net_free_url(void) {
    static char url[64];
    static unsigned made;
    if (!socket_folder) return FREE_PORT;
    (void)snprintf(url, sizeof url, "ipc://%s/%u", socket_folder, made++);
    return url;
}

net_node *net_node_new(world *w, const bsk_net_options *options) {
    net_node *node = world_alloc(w, sizeof *node, NULL);
    node->rt = world_add_runtime(w, BSK_OPTIONS(bsk_runtime_options, .workers = 2));
    node->id = bsk_this_node(node->rt);
    node->probe = probe_new(w, node->rt, BSK_OPTIONS(bsk_spawn_options, .name = "probe"));
    assert_ok(bsk_net_start(node->rt, options, &node->net));
    const char *url = bsk_net_url(node->net);
    (void)snprintf(node->url, sizeof node->url, "%s", url ? url : "");
    return node;
}

bsk_err net_try_start(world *w, const bsk_net_options *options) {
    bsk_runtime *rt = world_add_runtime(w, NULL);
    bsk_net *net;
    bsk_err err = bsk_net_start(rt, options, &net);
    assert_true(!err == !!net);
    char detail[512];
    (void)snprintf(detail, sizeof detail, "%s", bsk_detail());
    world_shut_down(w, rt);
    return err ? bsk_fail(err, "%s", detail) : BSK_OK;
}

void net_connect(const net_node *from, const net_node *to) {
    bsk_node reached;
    assert_ok(bsk_net_connect(from->net, to->url, PATIENCE_MS, &reached));
    assert_int_equal(reached, to->id);
}

void net_assert_talks(const net_node *from, const net_node *to) {
    note answer;
    assert_ok(bsk_ask(from->rt, to->probe->pid, QUERY(7), PATIENCE_MS, BSK_OUT(note, &answer)));
    assert_int_equal(answer.value, 7);
    expect(to->probe, "query(7)");
}

bsk_keypair net_keypair(void) {
    bsk_keypair pair;
    assert_ok(bsk_keypair_generate(&pair));
    return pair;
}
