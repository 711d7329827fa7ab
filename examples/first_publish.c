/* Stores one order in the broker at $BUSKER_URL, or else in this host's. */
#include <busker/busker.h>
#include <stdio.h>

int main(void) {
    bsk_bus *bus;
    bsk_err err = bsk_connect(NULL, NULL, 3000, &bus);
    if (!err) err = bsk_bus_publish(bus, "stream:orders", bsk_text("2 lamps"), NULL, 5000);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_bus_close(bus);
    return err != BSK_OK;
}
