#include <busker/busker.h>
#include <stdio.h>

typedef struct {
    uint8_t value;
} number;

static size_t size(const void *msg) {
    (void)msg;
    return 1;
}
static void encode(const void *msg, uint8_t *out) {
    memcpy(out, msg, 1);
}
static bsk_err decode(bsk_bytes wire, const bsk_allocator *allocator, void *msg) {
    (void)allocator;
    if (wire.size != 1) return bsk_fail(BSK_EBADMSG, "a number is one byte");
    memcpy(msg, wire.data, 1);
    return BSK_OK;
}
static const bsk_codec codec = {"demo.number", size, encode, decode};
BSK_MESSAGE(number, .codec = &codec);

static bsk_err on_number(bsk_ctx *ctx, bsk_none *none, const number *msg) {
    (void)none;
    return bsk_reply(ctx, BSK_MSG(number, &(number){(uint8_t)(2 * msg->value)}));
}
BSK_ACTOR(doubler, bsk_none, (number, on_number));

static bsk_err serve(bsk_runtime *rt) {
    bsk_net *net;
    bsk_pid pid;
    bsk_err err = bsk_spawn(rt, BSK_ZERO_STATE(doubler), BSK_NO_MSG,
                            BSK_OPTIONS(bsk_spawn_options, .name = "doubler"), &pid);
    if (!err)
        err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = "tcp://127.0.0.1:0"), &net);
    if (!err) fprintf(stderr, "%s\n", bsk_net_url(net));
    return err ? err : bsk_join(rt, pid, BSK_FOREVER, NULL);
}

static bsk_err call(bsk_runtime *rt, const char *url) {
    bsk_net *net;
    bsk_node node;
    bsk_pid pid;
    number n = {21};
    bsk_err err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_net_connect(net, url, 5000, &node);
    if (!err) err = bsk_find(rt, node, "doubler", 5000, &pid);
    if (!err) err = bsk_ask(rt, pid, BSK_MSG(number, &n), 5000, BSK_OUT(number, &n));
    if (!err) printf("%d\n", n.value);
    return err ? err : bsk_stop(rt, pid);
}

int main(int argc, char **argv) {
    bsk_runtime *rt;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = argc > 1 ? call(rt, argv[1]) : serve(rt);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_shutdown(rt, 5000);
    return err != BSK_OK;
}
