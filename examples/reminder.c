/* Has a reminder appear in stream:reminders after a delay. A later run with the same name replaces
 * the reminder if it still waits. It uses the broker at $BUSKER_URL, or this host's.
 *
 *     reminder invoice-17 259200 'please pay invoice 17' */
#include <busker/busker.h>
#include <stdio.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 30000 };

static bsk_err remind(bsk_bus *bus, const char *name, int64_t seconds, const char *text) {
    bsk_publish_options *later =
        BSK_OPTIONS(bsk_publish_options, .delay_ms = seconds * 1000, .schedule = name);
    return bsk_bus_publish(bus, "stream:reminders", bsk_text(text), later, TIMEOUT_MS);
}

int main(int argc, char **argv) {
    char *end = NULL;
    long long seconds = argc == 4 ? strtoll(argv[2], &end, 10) : 0;
    if (seconds < 1 || seconds > INT32_MAX || *end) {
        fputs("usage: reminder NAME SECONDS TEXT\n", stderr);
        return 2;
    }
    bsk_bus *bus;
    bsk_err err = bsk_connect(NULL, NULL, TIMEOUT_MS, &bus);
    if (!err) err = remind(bus, argv[1], seconds, argv[3]);
    if (err) fprintf(stderr, "reminder: %s\n", bsk_detail());
    bsk_bus_close(bus);
    return err != BSK_OK;
}
