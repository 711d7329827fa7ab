/* An order is cancelled unless it is paid in time. Its timer is off while a payment is under way,
 * so no customer is charged for a cancelled order. */
#include "shop.h"

enum { PAY_WITHIN_MS = 30 * 60 * 1000 };

BSK_PROTO_MESSAGE(Shop__Order, shop__order);
BSK_PROTO_MESSAGE(Shop__Place, shop__place);
BSK_PROTO_MESSAGE(Shop__Pay, shop__pay);
BSK_PROTO_MESSAGE(Shop__Settle, shop__settle);
BSK_PROTO_MESSAGE(Shop__Decline, shop__decline);
BSK_PROTO_MESSAGE(Shop__Cancel, shop__cancel);
BSK_PROTO_MESSAGE(Shop__Placed, shop__placed);
BSK_PROTO_MESSAGE(Shop__PaymentBegun, shop__payment_begun);
BSK_PROTO_MESSAGE(Shop__Paid, shop__paid);
BSK_PROTO_MESSAGE(Shop__Declined, shop__declined);
BSK_PROTO_MESSAGE(Shop__Cancelled, shop__cancelled);

static bsk_err emit_if(bsk_decision *out, const Shop__Order *state, Shop__Status needed,
                       bsk_msg event) {
    static const char *const words[] = {"not placed", "unpaid", "being paid", "paid", "cancelled"};
    if (state->status == needed) return bsk_emit_event(out, event);
    return bsk_fail(BSK_EFAILED, "that order is %s", words[state->status]);
}

static bsk_err cancel_at(bsk_decision *out, int64_t due_ns) {
    Shop__Cancel cmd = SHOP__CANCEL__INIT;
    return bsk_set_timer_at(out, "unpaid", due_ns, BSK_MSG(Shop__Cancel, &cmd));
}

static bsk_err place(bsk_decision *out, const Shop__Order *state, const Shop__Place *cmd) {
    int64_t within_ms = cmd->pay_within_ms ? cmd->pay_within_ms : PAY_WITHIN_MS;
    Shop__Placed event = SHOP__PLACED__INIT;
    event.customer = cmd->customer;
    event.cents = cmd->cents;
    event.due_ns = bsk_decision_time_ns(out) + within_ms * 1000000;
    bsk_err err = bsk_name_check("customer", bsk_text(cmd->customer));
    if (!err) err = emit_if(out, state, SHOP__STATUS__UNPLACED, BSK_MSG(Shop__Placed, &event));
    return err ? err : cancel_at(out, event.due_ns);
}

static bsk_err pay(bsk_decision *out, const Shop__Order *state, const Shop__Pay *cmd) {
    (void)cmd;
    Shop__PaymentBegun event = SHOP__PAYMENT_BEGUN__INIT;
    event.customer = state->customer;
    event.cents = state->cents;
    bsk_err err = emit_if(out, state, SHOP__STATUS__UNPAID, BSK_MSG(Shop__PaymentBegun, &event));
    return err ? err : bsk_cancel_timer(out, "unpaid");
}

static bsk_err settle(bsk_decision *out, const Shop__Order *state, const Shop__Settle *cmd) {
    (void)cmd;
    Shop__Paid event = SHOP__PAID__INIT;
    return emit_if(out, state, SHOP__STATUS__PAYING, BSK_MSG(Shop__Paid, &event));
}

/* The compensation for a charge that was refused: the order is unpaid again, and as due as ever. */
static bsk_err decline(bsk_decision *out, const Shop__Order *state, const Shop__Decline *cmd) {
    (void)cmd;
    bsk_bytes cause = bsk_decision_cause(out);
    Shop__Declined event = SHOP__DECLINED__INIT;
    event.reason = (ProtobufCBinaryData){cause.size, (uint8_t *)cause.data};
    bsk_err err = emit_if(out, state, SHOP__STATUS__PAYING, BSK_MSG(Shop__Declined, &event));
    return err ? err : cancel_at(out, state->due_ns);
}

static bsk_err cancel(bsk_decision *out, const Shop__Order *state, const Shop__Cancel *cmd) {
    (void)cmd;
    Shop__Cancelled event = SHOP__CANCELLED__INIT;
    bsk_err err = emit_if(out, state, SHOP__STATUS__UNPAID, BSK_MSG(Shop__Cancelled, &event));
    return err ? err : bsk_cancel_timer(out, "unpaid");
}

static bsk_err placed(const bsk_event *event, Shop__Order *state, const Shop__Placed *msg) {
    (void)event;
    state->status = SHOP__STATUS__UNPAID;
    state->customer = msg->customer;
    state->cents = msg->cents;
    state->due_ns = msg->due_ns;
    return BSK_OK;
}

/* The other events change only the status. */
#define SETS_STATUS(name, Event, to)                                                    \
    static bsk_err name(const bsk_event *event, Shop__Order *state, const Event *msg) { \
        (void)event, (void)msg;                                                         \
        state->status = (to);                                                           \
        return BSK_OK;                                                                  \
    }
SETS_STATUS(begun, Shop__PaymentBegun, SHOP__STATUS__PAYING)
SETS_STATUS(paid, Shop__Paid, SHOP__STATUS__PAID)
SETS_STATUS(declined, Shop__Declined, SHOP__STATUS__UNPAID)
SETS_STATUS(cancelled, Shop__Cancelled, SHOP__STATUS__CANCELLED)

BSK_ENTITY(order, Shop__Order, (Shop__Place, place), (Shop__Pay, pay), (Shop__Settle, settle),
           (Shop__Decline, decline), (Shop__Cancel, cancel), (Shop__Placed, placed),
           (Shop__PaymentBegun, begun), (Shop__Paid, paid), (Shop__Declined, declined),
           (Shop__Cancelled, cancelled));
