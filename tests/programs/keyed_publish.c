/* keyed_publish URL KEY SERVER_KEY: connects with key files, and stores one message. */
#include <busker/client.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    bsk_connect_options keys = {.size = sizeof keys, .key = argv[2], .server_key = argv[3]};
    bsk_bus *bus;
    bsk_err err = bsk_connect(argv[1], &keys, 20000, &bus);
    if (!err) err = bsk_bus_publish(bus, "stream:s", bsk_text("m"), NULL, 20000);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_bus_close(bus);
    return err != BSK_OK;
}
