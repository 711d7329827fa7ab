/* Hosts the application "house", whose view "lamps" has the last value of each key of stream:lamps.
 *
 *     lamps URL STORE */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <unistd.h>

static const bsk_intake at_once = {sizeof at_once, .stream = "stream:lamps", .flush_ms = 1};
static const bsk_view lamps = {sizeof lamps, "lamps", BSK_LATEST, .intake = &at_once};
static const bsk_schema house = {sizeof house, "house", .views = BSK_LIST(bsk_view, &lamps),
                                 .partitions = 1};

int main(int argc, char **argv) {
    bsk_runtime *rt;
    bsk_store *store;
    bsk_bus *bus;
    bsk_app *app;
    bsk_net *net;
    if (argc != 3) return 2;
    if (bsk_start(NULL, &rt) || bsk_sqlite_open(argv[2], NULL, &store) ||
        bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store), &bus) ||
        bsk_app_open(bus, &house, &app) ||
        bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = argv[1]), &net)) {
        fprintf(stderr, "%s\n", bsk_detail());
        return 1;
    }
    fputs("ready\n", stderr);
    for (;;) pause();
}
