#include "support/wallet.h"

#include <busker/busker.h>

BSK_FLAT_MESSAGE(action);
BSK_FLAT_MESSAGE(remarked);

atomic_int refunds_decided;

static bsk_err change_timer(bsk_decision *out, const action *command) {
    action later = {.cents = command->cents};
    if (command->repeats) {
        later = *command;
        later.repeats--;
        bsk_emit_event(out, BSK_MSG(moved, &(moved){command->cents}));
    }
    return command->cents
               ? bsk_set_timer(out, command->timer, command->delay_ms, BSK_MSG(action, &later))
               : bsk_cancel_timer(out, command->timer);
}

static bsk_err decide(bsk_decision *out, const balance *state, const action *command) {
    refunds_decided += bsk_bytes_equal(bsk_decision_cause(out), bsk_text("closed"));
    if (strcmp(bsk_decision_id(out), "closed") == 0) return bsk_fail(BSK_EDENIED, "closed");
    if (*command->timer) return change_timer(out, command);
    if (command->cents < -state->cents) return bsk_fail(BSK_EFAILED, OVERDRAFT);
    remarked remark = {.cents = command->cents};
    memcpy(remark.payee, command->payee, sizeof remark.payee);
    memcpy(remark.remark, command->remark, sizeof remark.remark);
    bsk_err err = bsk_emit_event(out, BSK_MSG(moved, &(moved){command->cents}));
    return err || !(*remark.payee || *remark.remark)
               ? err
               : bsk_emit_event(out, BSK_MSG(remarked, &remark));
}

static bsk_err apply_moved(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    if (msg->cents == unappliable_cents) return bsk_fail(BSK_EINVAL, "a planted event");
    state->cents += msg->cents;
    return BSK_OK;
}

static bsk_err apply_remarked(const bsk_event *event, balance *state, const remarked *msg) {
    (void)event, (void)state, (void)msg;
    return BSK_OK;
}
BSK_ENTITY(wallet, balance, (action, decide), (moved, apply_moved), (remarked, apply_remarked));

bsk_err pay_payee(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user, (void)state;
    const remarked *payment = BSK_AS(remarked, event->msg);
    if (!payment || !*payment->payee) return BSK_OK;
    action credit = {.cents = -payment->cents};
    return bsk_intend_command(to, "wallet", bsk_text(payment->payee), BSK_MSG(action, &credit),
                              BSK_OPTIONS(bsk_compensation, .command = BSK_MSG(action, &credit)));
}

bsk_err try_action(test_bank *bank, const char *id, action command) {
    return bsk_command(bank->app, "wallet", id, BSK_MSG(action, &command), NULL, PATIENCE_MS, NULL);
}

bsk_err try_cents(test_bank *bank, const char *id, const bsk_as_of *as_of, int64_t *out) {
    bsk_entity_state *state;
    bsk_err err =
        bsk_read_entity(bank->app, "wallet", id, BSK_TYPE(balance), as_of, PATIENCE_MS, &state);
    if (!err) *out = ((const balance *)state->state.value)->cents;
    bsk_release(state);
    return err;
}

int64_t cents_in(test_bank *bank, const char *id) {
    int64_t cents = 0;
    assert_ok(try_cents(bank, id, NULL, &cents));
    return cents;
}
