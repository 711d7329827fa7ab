/* A worker that makes exactly one invoice for each order, however often it or the broker is killed.
 * Run as many as you like. It uses the broker at $BUSKER_URL, or this host's.
 *
 * An order comes again if its worker dies between publishing the invoice and acking. The invoice's
 * id names the order, so the second one is not stored. That holds for as long as stream:invoices
 * remembers ids, a day by default, and among workers whose keys have the same name. */
#include <busker/busker.h>
#include <stdio.h>

#define GROUP "billing"

enum { TIMEOUT_MS = 30000 };

static bsk_err bill(bsk_bus *bus, const bsk_delivery *order) {
    /* With the group's name, other groups can publish their own results to the same stream. */
    char id[64];
    uintmax_t offset = bsk_offset(order);
    snprintf(id, sizeof id, GROUP ":%ju:%ju", (uintmax_t)bsk_stream_identity(order), offset);

    uint64_t invoice;
    bool duplicate;
    bsk_publish_options *options =
        BSK_OPTIONS(bsk_publish_options, .key = bsk_key(order), .type = "invoice",
                    .id = bsk_text(id), .offset = &invoice, .duplicate = &duplicate);
    bsk_err err = bsk_bus_publish(bus, "stream:invoices", bsk_payload(order), options, TIMEOUT_MS);
    if (err) return err;
    printf("order %ju %s invoice %ju\n", offset, duplicate ? "already had" : "gets",
           (uintmax_t)invoice);
    fflush(stdout);
    return BSK_OK;
}

int main(void) {
    bsk_bus *bus;
    bsk_consumer *orders = NULL;
    bsk_consumer_options *billing = BSK_OPTIONS(bsk_consumer_options, .group = GROUP);
    bsk_err err = bsk_connect(NULL, NULL, TIMEOUT_MS, &bus);
    if (!err) err = bsk_consumer_open(bus, "stream:orders", billing, TIMEOUT_MS, &orders);

    bsk_delivery *order;
    while (!err && bsk_next(orders, BSK_FOREVER, &order) == BSK_OK) {
        /* After a failure the invoice may be stored or not. The id makes a retry safe either way.
         */
        bsk_err unsettled = bill(bus, order) ? bsk_nack(order, bsk_detail()) : bsk_ack(order, NULL);
        if (unsettled) fprintf(stderr, "exactly_once: %s\n", bsk_detail());
    }

    fprintf(stderr, "exactly_once: %s\n", bsk_detail());
    bsk_consumer_close(orders);
    bsk_bus_close(bus);
    return 1;
}
