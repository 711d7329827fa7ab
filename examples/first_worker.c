/* Answers each call to queue:count with the length of its message. */
#include <busker/busker.h>
#include <stdio.h>

static bsk_err count(bsk_delivery *job) {
    size_t size = bsk_payload(job).size;
    if (size == 0) return bsk_nack(job, "there is nothing to count");
    char text[32];
    snprintf(text, sizeof text, "%zu bytes\n", size);
    bsk_bytes reply = bsk_text(text);
    return bsk_ack(job, &reply);
}

int main(void) {
    bsk_bus *bus;
    bsk_consumer *jobs = NULL;
    bsk_err err = bsk_connect(NULL, NULL, 3000, &bus);
    if (!err) err = bsk_consumer_open(bus, "queue:count", NULL, 3000, &jobs);
    if (!err) fputs("ready\n", stderr);
    while (!err) {
        bsk_delivery *job;
        err = bsk_next(jobs, BSK_FOREVER, &job);
        if (!err) err = count(job);
    }

    fprintf(stderr, "%s\n", bsk_detail());
    bsk_consumer_close(jobs);
    bsk_bus_close(bus);
    return 1;
}
