/* A device with a store of its own. Each line of its input is on its disk at once, and in the hub's
 * stream:readings whenever the hub can be reached. Run again, it goes on where it was.
 *
 *     read-sensor | device device-data tcp://127.0.0.1:7460 */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>

#define READINGS "stream:readings"

enum { TIMEOUT_MS = 30000 };

static bsk_err record(bsk_bus *own) {
    bsk_producer *readings;
    bsk_err err = bsk_producer_open(own, READINGS, NULL, TIMEOUT_MS, &readings);
    for (char line[4096]; !err && fgets(line, sizeof line, stdin);) {
        const bsk_outcome *outcome;
        err = bsk_publish(readings, (bsk_bytes){line, strcspn(line, "\n")}, NULL, TIMEOUT_MS);
        if (!err) err = bsk_next_outcome(readings, TIMEOUT_MS, &outcome);
        if (!err && outcome->kind != BSK_ACKED) err = bsk_fail(BSK_EFAILED, "%s", outcome->reason);
        if (!err && (puts("stored") == EOF || fflush(stdout))) break;
    }
    bsk_producer_close(readings);
    return err;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: device DATA_FOLDER HUB_URL\n", stderr);
        return 2;
    }
    bsk_store *store;
    bsk_runtime *rt = NULL;
    bsk_net *net;
    bsk_bus *own = NULL, *hub = NULL;
    bsk_forwarder *forwarder = NULL;
    bsk_coordinator *sources = NULL;
    bsk_err err = bsk_sqlite_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &own);
    if (!err) err = bsk_bus_connect(net, argv[2], 0, &hub); /* it need not be there */

    /* The device keeps only what the hub does not have yet. */
    bsk_forwarder_options options = {sizeof options, .group = "hub"};
    if (!err) err = bsk_forwarder_open(own, READINGS, &options, TIMEOUT_MS, &forwarder);
    if (!err)
        err = bsk_retain(own, READINGS, BSK_OPTIONS(bsk_retention, .acked = true), TIMEOUT_MS);
    if (!err) err = bsk_coordinator_open(hub, NULL, &sources);
    if (!err) err = bsk_forwarder_add(forwarder, sources, "uplink", READINGS);
    if (!err) err = record(own);
    if (!err) err = bsk_source_remove(sources, "uplink", BSK_FOREVER, NULL);

    if (err) fprintf(stderr, "device: %s\n", bsk_detail());
    if (sources) bsk_coordinator_close(sources, BSK_FOREVER);
    bsk_forwarder_close(forwarder);
    bsk_bus_close(hub);
    bsk_bus_close(own);
    bsk_shutdown(rt, TIMEOUT_MS);
    bsk_store_close(store);
    return err != BSK_OK;
}
