#include <busker/busker.h>
#include <stdio.h>

typedef struct {
    int cents;
} deposit, balance;
BSK_MESSAGE(deposit);
BSK_MESSAGE(balance);

static bsk_err on_deposit(bsk_ctx *ctx, balance *state, const deposit *msg) {
    state->cents += msg->cents;
    return bsk_reply(ctx, BSK_MSG(balance, state));
}
BSK_ACTOR(account, balance, (deposit, on_deposit));

int main(void) {
    bsk_runtime *rt;
    bsk_pid pid;
    balance sum = {100};
    deposit pay = {20};
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_spawn(rt, BSK_STATE(account, &sum), BSK_NO_MSG, NULL, &pid);
    if (!err) err = bsk_ask(rt, pid, BSK_MSG(deposit, &pay), 5000, BSK_OUT(balance, &sum));
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    else printf("%d cents\n", sum.cents);
    bsk_shutdown(rt, 5000);
    return err != BSK_OK;
}
