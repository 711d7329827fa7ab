/* A node on which word_count may spawn counters.
 *
 *     word_count_node tcp://127.0.0.1:7471 */
#include "counter.h"

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: word_count_node URL\n", stderr);
        return 2;
    }
    bsk_runtime *rt;
    bsk_net *net;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_export(rt, BSK_ACTOR_TYPE(counter), NULL);
    if (!err) err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = argv[1]), &net);
    if (!err) fprintf(stderr, "ready on %s\n", bsk_net_url(net));
    if (!err) err = bsk_join(rt, bsk_root(rt), BSK_FOREVER, NULL);
    if (err) fprintf(stderr, "word_count_node: %s\n", bsk_detail());
    bsk_shutdown(rt, 5000);
    return err != BSK_OK;
}
