/* A worker of a job farm: it counts the primes below each number in stream:numbers, and publishes
 * the count to stream:counts. Run as many as you like. SIGTERM or SIGINT stops it after the job in
 * hand. It uses the broker at $BUSKER_URL, or this host's. */
#define _POSIX_C_SOURCE 200809L /* for sigaction */
#include <busker/busker.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>

enum { TIMEOUT_MS = 30000, POLL_MS = 100, LIMIT_MAX = 10000000 };

static atomic_bool stopping;

static void on_signal(int number) {
    (void)number;
    stopping = true;
}

static bool parse_limit(bsk_bytes text, unsigned *out) {
    *out = 0;
    for (size_t i = 0; i < text.size; i++) {
        char digit = ((const char *)text.data)[i];
        if (digit < '0' || digit > '9' || *out > LIMIT_MAX) return false;
        *out = *out * 10 + (unsigned)(digit - '0');
    }
    return text.size > 0 && *out <= LIMIT_MAX;
}

static unsigned primes_below(unsigned limit) {
    unsigned count = 0;
    for (unsigned number = 2; number < limit; number++) {
        unsigned divisor = 2;
        while (divisor * divisor <= number && number % divisor) divisor++;
        count += divisor * divisor > number;
    }
    return count;
}

static bsk_err do_job(bsk_bus *bus, bsk_delivery *job) {
    unsigned limit;
    if (!parse_limit(bsk_payload(job), &limit))
        return bsk_give_up(job, "not a number up to ten million"); /* no retry would help */
    char result[64];
    snprintf(result, sizeof result, "%u primes below %u", primes_below(limit), limit);
    if (bsk_bus_publish(bus, "stream:counts", bsk_text(result), NULL, TIMEOUT_MS))
        return bsk_nack(job, bsk_detail()); /* the group tries again later */
    return bsk_ack(job, NULL);
}

static bsk_err work(bsk_bus *bus, bsk_consumer *jobs) {
    while (!stopping) {
        bsk_delivery *job;
        bsk_err err = bsk_next(jobs, POLL_MS, &job);
        if (err == BSK_ETIMEOUT) continue;
        if (err) return err;
        if (do_job(bus, job)) fprintf(stderr, "job_farm: %s\n", bsk_detail());
    }
    return BSK_OK;
}

int main(void) {
    struct sigaction stop = {.sa_handler = on_signal};
    sigaction(SIGTERM, &stop, NULL);
    sigaction(SIGINT, &stop, NULL);

    bsk_bus *bus;
    bsk_consumer *jobs = NULL;
    bsk_consumer_options *farm = BSK_OPTIONS(bsk_consumer_options, .group = "farm");
    bsk_err err = bsk_connect(NULL, NULL, TIMEOUT_MS, &bus);
    if (!err) err = bsk_consumer_open(bus, "stream:numbers", farm, TIMEOUT_MS, &jobs);
    if (!err) err = work(bus, jobs);

    if (err) fprintf(stderr, "job_farm: %s\n", bsk_detail());
    bsk_consumer_close(jobs); /* the jobs that it has not begun go to other workers */
    bsk_bus_close(bus);
    return err != BSK_OK;
}
