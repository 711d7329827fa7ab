/* A customer has a name, a mail address and credit. */
#include "shop.h"

#include <busker/effects.h>

BSK_PROTO_MESSAGE(Shop__Customer, shop__customer);
BSK_PROTO_MESSAGE(Shop__Register, shop__register);
BSK_PROTO_MESSAGE(Shop__Charge, shop__charge);
BSK_PROTO_MESSAGE(Shop__Registered, shop__registered);
BSK_PROTO_MESSAGE(Shop__Charged, shop__charged);

static bsk_err enrol(bsk_decision *out, const Shop__Customer *state, const Shop__Register *cmd) {
    (void)state;
    if (bsk_decision_version(out)) return bsk_fail(BSK_EEXISTS, "that customer is registered");
    Shop__Registered event = SHOP__REGISTERED__INIT;
    event.name = cmd->name;
    event.email = cmd->email;
    event.cents = cmd->cents;
    bsk_err err = bsk_name_check("name", bsk_text(cmd->name));
    if (!err) err = bsk_email_address_check(bsk_text(cmd->email));
    return err ? err : bsk_emit_event(out, BSK_MSG(Shop__Registered, &event));
}

static bsk_err charge(bsk_decision *out, const Shop__Customer *state, const Shop__Charge *cmd) {
    if (!bsk_decision_version(out)) return bsk_fail(BSK_ENOTFOUND, "there is no such customer");
    if (cmd->cents > state->cents) return bsk_fail(BSK_EFAILED, "not enough credit");
    Shop__Charged event = SHOP__CHARGED__INIT;
    event.order = cmd->order;
    event.cents = cmd->cents;
    bsk_err err = bsk_name_check("order", bsk_text(cmd->order));
    return err ? err : bsk_emit_event(out, BSK_MSG(Shop__Charged, &event));
}

static bsk_err registered(const bsk_event *event, Shop__Customer *state,
                          const Shop__Registered *msg) {
    (void)event;
    state->name = msg->name;
    state->email = msg->email;
    state->cents = msg->cents;
    return BSK_OK;
}

static bsk_err charged(const bsk_event *event, Shop__Customer *state, const Shop__Charged *msg) {
    (void)event;
    state->cents -= msg->cents;
    return BSK_OK;
}

BSK_ENTITY(customer, Shop__Customer, (Shop__Register, enrol), (Shop__Charge, charge),
           (Shop__Registered, registered), (Shop__Charged, charged));
