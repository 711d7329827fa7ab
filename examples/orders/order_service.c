/* A shop, run as buskerd is. README.md shows how to use it from the command line.
 *
 *     order_service --data shop-data --smtp smtp://127.0.0.1:25 */
#include "shop.h"

#include <busker/effects.h>
#include <busker/service.h>
#include <stdio.h>

/* A payment: the customer is charged, and then the order is settled, or else declined. */
static bsk_err take_payment(void *user, const bsk_event *event, bsk_storages *state,
                            bsk_intents *intents) {
    (void)user, (void)state;
    const Shop__Charged *charged = BSK_AS(Shop__Charged, event->msg);
    Shop__Settle settle = SHOP__SETTLE__INIT;
    if (charged)
        return bsk_intend_command(intents, "order", bsk_text(charged->order),
                                  BSK_MSG(Shop__Settle, &settle), NULL);

    const Shop__PaymentBegun *begun = BSK_AS(Shop__PaymentBegun, event->msg);
    if (!begun) return BSK_OK;
    char order_id[256];
    snprintf(order_id, sizeof order_id, "%.*s", (int)event->key.size,
             (const char *)event->key.data);
    Shop__Charge charge = SHOP__CHARGE__INIT;
    charge.order = order_id;
    charge.cents = begun->cents;
    Shop__Decline decline = SHOP__DECLINE__INIT;
    bsk_compensation if_refused = {sizeof if_refused, .command = BSK_MSG(Shop__Decline, &decline)};
    return bsk_intend_command(intents, "customer", bsk_text(begun->customer),
                              BSK_MSG(Shop__Charge, &charge), &if_refused);
}

static const bsk_projector payments = {
    sizeof payments, "payments", take_payment,
    .intake = BSK_OPTIONS(bsk_intake, .events = BSK_TYPES(Shop__PaymentBegun, Shop__Charged))};

/* The mail has a projector of its own, so that no payment waits for the mail server. */
static bsk_err confirm(void *user, const bsk_event *event, bsk_storages *state,
                       bsk_intents *intents) {
    (void)user;
    bsk_msg found;
    bsk_err err = bsk_get_state(state, &found);
    if (err) return err;
    const Shop__Customer *buyer = found.value;
    const Shop__Charged *charged = event->msg.value;
    char text[1024];
    snprintf(text, sizeof text, "Dear %s,\nthank you for paying €%u.%02u for order %s.\n",
             buyer->name, charged->cents / 100, charged->cents % 100, charged->order);
    bsk_email email = {sizeof email, .to = BSK_LIST(char, buyer->email),
                       .subject = bsk_text("Your order"), .text = bsk_text(text)};
    return bsk_intend_email(intents, BSK_MAIL, &email);
}

static const bsk_projector confirmations = {
    sizeof confirmations, "confirmations", confirm,
    .intake = BSK_OPTIONS(bsk_intake, .events = BSK_TYPES(Shop__Charged))};

/* Each customer's name. The view is keyed by the customer's id, so an erasure drops the row. */
static bsk_bytes name_of(const bsk_event *event, char scratch[static 1024]) {
    (void)scratch;
    return bsk_text(((const Shop__Registered *)event->msg.value)->name);
}

static const bsk_view customers = {
    sizeof customers, "customers", .value = name_of,
    .intake = BSK_OPTIONS(bsk_intake, .sync = true, .events = BSK_TYPES(Shop__Registered))};

static const char *smtp_url = "smtp://127.0.0.1:25";
static bsk_storage *mail;
static bsk_app *shop;

static bsk_err open_shop(void *user, const bsk_service_node *node) {
    (void)user;
    bsk_smtp_options local_relay = {sizeof local_relay, .plaintext = true};
    bsk_err err = bsk_smtp_open(smtp_url, "orders@shop.example", &local_relay, &mail);
    bsk_schema schema = {sizeof schema,
                         "shop",
                         BSK_ENTITIES(customer, order),
                         .views = BSK_LIST(bsk_view, &customers),
                         .projectors = BSK_LIST(bsk_projector, &payments, &confirmations),
                         .storages = BSK_LIST(bsk_storage, mail)};
    return err ? err : bsk_app_open(node->bus, &schema, &shop);
}

static void close_shop(void *user) {
    (void)user;
    bsk_app_close(shop);
}

int main(int argc, char **argv) {
    bsk_service_setting smtp = {sizeof smtp, "smtp", "the mail relay's URL", .text = &smtp_url};
    bsk_service service = {sizeof service, "order_service", .open = open_shop, .close = close_shop,
                           .settings = BSK_LIST(bsk_service_setting, &smtp)};
    int status = bsk_service_main(argc, argv, &service);
    bsk_smtp_close(mail);
    return status;
}
