/* Compiles as it stands. Each case, chosen by -D, makes one mistake that must be a compile error
 * even with every warning off. */
#include <busker/busker.h>

typedef struct {
    int cents;
} deposit;
typedef struct {
    int cents;
} balance;
BSK_MESSAGE(deposit);
BSK_MESSAGE(balance);

#if defined(HANDLER_WITH_ANOTHER_MESSAGE)
bsk_err on_deposit(bsk_ctx *ctx, balance *state, const balance *msg);
#elif defined(HANDLER_WITH_ANOTHER_STATE)
bsk_err on_deposit(bsk_ctx *ctx, deposit *state, const deposit *msg);
#elif defined(HANDLER_WITH_A_MUTABLE_MESSAGE)
bsk_err on_deposit(bsk_ctx *ctx, balance *state, deposit *msg);
#elif defined(HANDLER_WITH_NO_RESULT)
void on_deposit(bsk_ctx *ctx, balance *state, const deposit *msg);
#elif defined(HANDLER_WITH_NO_CONTEXT)
bsk_err on_deposit(balance *state, const deposit *msg);
#else
bsk_err on_deposit(bsk_ctx *ctx, balance *state, const deposit *msg);
#endif
BSK_ACTOR(account, balance, (deposit, on_deposit));

bsk_msg message(const deposit *ten) {
#if defined(MSG_OF_ANOTHER_TYPE)
    return BSK_MSG(balance, ten);
#elif defined(MSG_BY_VALUE)
    return BSK_MSG(deposit, *ten);
#elif defined(MSG_FROM_A_VOID_POINTER)
    return BSK_MSG(deposit, (const void *)ten);
#else
    return BSK_MSG(deposit, ten);
#endif
}

bsk_state state(const balance *sum) {
#if defined(STATE_OF_ANOTHER_TYPE)
    return BSK_STATE(account, (const deposit *)sum);
#else
    return BSK_STATE(account, sum);
#endif
}

bsk_out place(balance *sum) {
#if defined(OUT_OF_ANOTHER_TYPE)
    return BSK_OUT(deposit, sum);
#elif defined(OUT_TO_A_CONSTANT)
    return BSK_OUT(balance, (const balance *)sum);
#elif defined(OUT_NEW_TO_A_STRUCT)
    return BSK_OUT_NEW(balance, sum);
#else
    return BSK_OUT(balance, sum);
#endif
}

bsk_pid root(bsk_runtime *rt) {
#if defined(FROM_NEITHER_CONTEXT_NOR_RUNTIME)
    return bsk_root(&rt);
#else
    return bsk_root(rt);
#endif
}
