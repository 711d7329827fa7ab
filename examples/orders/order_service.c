/* A shop, with its own store and bus. It runs until it is interrupted.
 *
 *     order_service shop-data tcp://127.0.0.1:7470 smtp://127.0.0.1:25
 *     busker -s tcp://127.0.0.1:7470 sub stream:@shop.0 --json
 *
 * order_client.c shows how to buy from it. While the mail server is down, orders are still taken
 * and their confirmations wait. */
#include "product.h"

#include <busker/effects.h>
#include <busker/sqlite.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>

/* The stock is sync: it commits with each event, so it is never behind. */

static int64_t change_in_stock(const bsk_event *event) {
    const Shop__Restocked *restocked = BSK_AS(Shop__Restocked, event->msg);
    const Shop__Sold *sold = BSK_AS(Shop__Sold, event->msg);
    if (restocked) return restocked->quantity;
    return sold ? -(int64_t)sold->quantity : 0;
}

static const bsk_view stock = {
    .size = sizeof stock,
    .name = "stock",
    .intake = BSK_OPTIONS(bsk_intake, .sync = true),
    .fold = BSK_SUM,
    .amount = change_in_stock,
};

/* Each day's takings are async: no order waits for them. */

static const bsk_intake sales = {sizeof sales, .events = BSK_TYPES(Shop__Sold)};

static bsk_bytes day_of(const bsk_event *event, char scratch[static 1024]) {
    time_t seconds = event->time_ns / 1000000000;
    struct tm utc;
    return (bsk_bytes){scratch, strftime(scratch, 1024, "%F", gmtime_r(&seconds, &utc))};
}

static int64_t total_of(const bsk_event *event) {
    return (int64_t)((const Shop__Sold *)event->msg.value)->total;
}

static const bsk_view takings = {
    .size = sizeof takings,
    .name = "takings",
    .intake = &sales,
    .key = day_of,
    .fold = BSK_SUM,
    .amount = total_of,
};

/* So is the confirmation, which is tried until the mail server takes it. */

static bsk_err confirm(void *user, const bsk_event *event, bsk_storages *state,
                       bsk_intents *intents) {
    (void)user, (void)state;
    const Shop__Sold *sold = event->msg.value;
    char text[512];
    snprintf(text, sizeof text, "Thank you for ordering %u × %.*s.\nThe total is €%ju.%02ju.\n",
             sold->quantity, (int)event->key.size, (const char *)event->key.data,
             (uintmax_t)sold->total / 100, (uintmax_t)sold->total % 100);
    bsk_email email = {sizeof email, .to = BSK_LIST(char, sold->customer),
                       .subject = bsk_text("Your order"), .text = bsk_text(text)};
    return bsk_intend_email(intents, BSK_MAIL, &email);
}

static const bsk_projector confirmations = {sizeof confirmations, .name = "confirmations",
                                            .project = confirm, .intake = &sales};

static bsk_err open_shop(bsk_bus *bus, const bsk_storage *mail, bsk_app **out) {
    bsk_schema schema = {
        sizeof schema,
        .name = "shop",
        .entities = BSK_ENTITIES(product),
        .views = BSK_LIST(bsk_view, &stock, &takings),
        .projectors = BSK_LIST(bsk_projector, &confirmations),
        .storages = BSK_LIST(bsk_storage, mail),
        .partitions = 1, /* so that one stream has every event */
    };
    return bsk_app_open(bus, &schema, out);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: order_service DATA_FOLDER LISTEN_URL SMTP_URL\n", stderr);
        return 2;
    }
    sigset_t interrupts;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    sigaddset(&interrupts, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &interrupts, NULL);

    bsk_storage *mail;
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_app *shop = NULL;
    bsk_smtp_options local_relay = {sizeof local_relay, .plaintext = true};
    bsk_err err = bsk_smtp_open(argv[3], "orders@shop.example", &local_relay, &mail);
    if (!err) err = bsk_sqlite_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = argv[2]), &net);
    if (!err)
        err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store, .serve = true), &bus);
    if (!err) err = open_shop(bus, mail, &shop);
    if (!err) fprintf(stderr, "open on %s\n", bsk_net_url(net));
    if (!err) sigwait(&interrupts, &(int){0});

    if (err) fprintf(stderr, "order_service: %s\n", bsk_detail());
    bsk_app_close(shop);
    bsk_bus_close(bus);
    bsk_shutdown(rt, 5000);
    bsk_store_close(store);
    bsk_smtp_close(mail);
    return err != BSK_OK;
}
