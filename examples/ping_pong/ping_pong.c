/* Two actors that play the same game in one process or in two.
 *
 *     ping_pong                               both players
 *     ping_pong pong tcp://127.0.0.1:7470     one, who waits there for a game
 *     ping_pong ping tcp://127.0.0.1:7470     the other */
#include "ball.pb-c.h"

#include <busker/busker.h>
#include <stdio.h>

enum { HITS = 1000, TIMEOUT_MS = 10000 };

BSK_PROTO_MESSAGE(Game__Ball, game__ball);

typedef struct {
    bsk_pid pid;
} opponent;
BSK_MESSAGE(opponent);

static bsk_err hit(bsk_ctx *ctx, bsk_pid to, uint32_t hits) {
    Game__Ball ball = GAME__BALL__INIT;
    ball.hits = hits;
    return bsk_send(ctx, to, BSK_MSG(Game__Ball, &ball));
}

static bsk_err serve(bsk_ctx *ctx, bsk_none *none, const opponent *other) {
    (void)none;
    bsk_err err = bsk_watch(ctx, other->pid);
    return err ? err : hit(ctx, other->pid, 1);
}

static bsk_err on_ball(bsk_ctx *ctx, bsk_none *none, const Game__Ball *ball) {
    (void)none;
    if (ball->hits < HITS) return hit(ctx, bsk_sender(ctx), ball->hits + 1);
    printf("%u hits\n", ball->hits);
    return bsk_stop(ctx, bsk_sender(ctx));
}

static bsk_err on_down(bsk_ctx *ctx, bsk_none *none, const bsk_down *down) {
    (void)none;
    if (down->code) return bsk_fail(down->code, "the game broke off: %s", down->text);
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(player, bsk_none, (opponent, serve), (Game__Ball, on_ball), (bsk_down, on_down));

static bsk_err start_pong(bsk_runtime *rt, bsk_pid *out) {
    return bsk_spawn(rt, BSK_ZERO_STATE(player), BSK_NO_MSG,
                     BSK_OPTIONS(bsk_spawn_options, .name = "pong"), out);
}

/* It makes no difference whether `node` is this one. */
static bsk_err start_ping(bsk_runtime *rt, bsk_node node, bsk_pid *out) {
    opponent pong;
    bsk_err err = bsk_find(rt, node, "pong", TIMEOUT_MS, &pong.pid);
    return err ? err : bsk_spawn(rt, BSK_ZERO_STATE(player), BSK_MSG(opponent, &pong), NULL, out);
}

static bsk_err host_both(bsk_runtime *rt, bsk_pid *out) {
    bsk_err err = start_pong(rt, out);
    return err ? err : start_ping(rt, bsk_this_node(rt), out);
}

static bsk_err host_pong(bsk_runtime *rt, const char *url, bsk_pid *out) {
    bsk_net *net;
    bsk_err err = start_pong(rt, out);
    if (!err) err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = url), &net);
    if (!err) fprintf(stderr, "pong waits on %s\n", bsk_net_url(net));
    return err;
}

static bsk_err host_ping(bsk_runtime *rt, const char *url, bsk_pid *out) {
    bsk_net *net;
    bsk_node node;
    bsk_err err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_net_connect(net, url, TIMEOUT_MS, &node);
    return err ? err : start_ping(rt, node, out);
}

int main(int argc, char **argv) {
    bool ping = argc == 3 && strcmp(argv[1], "ping") == 0;
    bool pong = argc == 3 && strcmp(argv[1], "pong") == 0;
    if (argc != 1 && !ping && !pong) {
        fputs("usage: ping_pong [ping URL | pong URL]\n", stderr);
        return 2;
    }
    bsk_runtime *rt;
    bsk_pid pid = BSK_NO_PID;
    bsk_down end;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err && ping) err = host_ping(rt, argv[2], &pid);
    else if (!err && pong) err = host_pong(rt, argv[2], &pid);
    else if (!err) err = host_both(rt, &pid);
    if (!err) err = bsk_join(rt, pid, BSK_FOREVER, &end);
    if (!err && end.code) err = bsk_fail(end.code, "%s", end.text);
    if (err) fprintf(stderr, "ping_pong: %s\n", bsk_detail());
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
