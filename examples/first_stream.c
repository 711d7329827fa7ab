#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>

int main(void) {
    bsk_bus *bus;
    bsk_consumer *in = NULL;
    bsk_delivery *order;
    bsk_consumer_options *billing = BSK_OPTIONS(bsk_consumer_options, .group = "billing");
    bsk_err err = bsk_sqlite_open_bus("shop-data", NULL, &bus);
    if (!err) err = bsk_bus_publish(bus, "stream:orders", bsk_text("2 lamps"), NULL, 5000);

    if (!err) err = bsk_consumer_open(bus, "stream:orders", billing, 5000, &in);
    if (!err) err = bsk_next(in, 5000, &order);
    if (!err) printf("billed order %ju\n", (uintmax_t)bsk_offset(order));
    if (!err) err = bsk_ack(order, NULL);
    if (!err) err = bsk_consumer_flush(in, 5000); /* the ack is now on disk */

    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_consumer_close(in);
    bsk_bus_close(bus);
    return err != BSK_OK;
}
