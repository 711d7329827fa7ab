/* A second entity type for bank.h, whose commands set timers and pay other wallets. */
#ifndef SUPPORT_WALLET_H
#define SUPPORT_WALLET_H

#include "support/bank.h"

/* It moves `cents`, unless it names a timer. An overdraft is refused, and so is any command for the
 * wallet "closed". */
typedef struct {
    int64_t cents;
    char timer[16]; /* set this one to move them, or with no cents cancel it */
    int64_t delay_ms;
    int64_t repeats; /* how often the timer sets itself again */
    char payee[16];  /* the projector `payments` passes on what is taken out */
    char remark[32];
} action;

/* Follows the `moved` of an action with a payee or a remark. */
typedef struct {
    int64_t cents;
    char payee[16], remark[32];
} remarked;

BSK_EXTERN_MESSAGE(action);
BSK_EXTERN_MESSAGE(remarked);
BSK_EXTERN_ENTITY(wallet);

/* Pays each payee, and refunds the payer if that is refused. */
bsk_err pay_payee(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to);

/* How many refunds came with the cause "closed". */
extern atomic_int refunds_decided;

#define WALLETS BSK_ENTITIES(wallet, account)
#define open_wallets(w, ...) bank_open(w, .entities = WALLETS, __VA_ARGS__)

bsk_err try_action(test_bank *bank, const char *id, action command);
#define act(bank, id, ...) assert_ok(try_action(bank, id, (action){__VA_ARGS__}))

bsk_err try_cents(test_bank *bank, const char *id, const bsk_as_of *as_of, int64_t *out);
int64_t cents_in(test_bank *bank, const char *id);

#endif
