#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>

int main(void) {
    bsk_store *store;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_producer *out = NULL;
    bsk_consumer *in = NULL;
    bsk_delivery *order;
    bsk_consumer_options *billing = BSK_OPTIONS(bsk_consumer_options, .group = "billing");
    bsk_err err = bsk_sqlite_open("shop-data", NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_producer_open(bus, "stream:orders", NULL, 5000, &out);
    if (!err) err = bsk_publish(out, bsk_text("2 lamps"), NULL, 5000);

    if (!err) err = bsk_consumer_open(bus, "stream:orders", billing, 5000, &in);
    if (!err) err = bsk_next(in, 5000, &order);
    if (!err) printf("billed order %ju\n", (uintmax_t)bsk_offset(order));
    if (!err) err = bsk_ack(order, NULL);
    if (!err) err = bsk_consumer_flush(in, 5000); /* the ack is now on disk */

    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_consumer_close(in);
    bsk_producer_close(out);
    bsk_err lost = bsk_bus_close(bus); /* fails, and logs why, if the order was not stored */
    bsk_shutdown(rt, 5000);
    bsk_store_close(store);
    return err || lost;
}
