/* busker call: one request to a queue, and its reply. */
#include "cli/command.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "program/client.h"
#include "program/report.h"
#include "program/units.h"

enum { EXPIRY_MARGIN_MS = 50 };

static int64_t timeout_ms = 30000;

static const option options[] = {
    {"timeout", "DURATION", "how long to wait for the reply (default 30s)", .ms = &timeout_ms,
     .forever = true},
    {0},
};

static bsk_err await_outcome(bsk_runtime *rt, bsk_producer *producer, const bsk_outcome **out) {
    progress line = progress_begin("waiting for the reply", -1, bsk_now_ms(rt));
    bsk_err err = BSK_ETIMEOUT;
    while (err == BSK_ETIMEOUT) {
        int64_t now_ms = bsk_now_ms(rt);
        int64_t left_ms = timeout_ms - (timeout_ms == BSK_FOREVER ? 0 : now_ms - line.begun_ms);
        if (left_ms <= 0) break;
        err = bsk_next_outcome(producer, sooner(left_ms, progress_wait(&line, now_ms)), out);
    }
    progress_end();
    return err;
}

static bsk_err call(bsk_runtime *rt, bsk_producer *producer, const char *address,
                    const char *message) {
    /* Closing the producer withdraws a call that nobody has started. */
    const bsk_outcome *outcome = NULL;
    /* The call expires just after the wait for it has ended. */
    int64_t expiry_ms =
        timeout_ms < BSK_FOREVER - EXPIRY_MARGIN_MS ? timeout_ms + EXPIRY_MARGIN_MS : BSK_FOREVER;
    bsk_err err = bsk_publish(
        producer, bsk_text(message),
        BSK_OPTIONS(bsk_publish_options, .call = true, .call_timeout_ms = expiry_ms), 0);
    if (!err) err = await_outcome(rt, producer, &outcome);
    if (err == BSK_ETIMEOUT)
        return bsk_fail(err, "timed out: no reply from %s within %s; the work may yet be done",
                        address, print_duration(timeout_ms).text);
    if (err) return bsk_wrap(err, "the call to %s failed", address);
    if (outcome->kind != BSK_ACKED)
        return bsk_fail(BSK_EFAILED, "the call to %s %s: %s", address,
                        outcome->kind == BSK_UNKNOWN ? "ended unknown" : "failed", outcome->reason);
    size_t written = 0;
    return output_write(outcome->reply, &written);
}

static int run(char **operands) {
    const char *address = operands[0];
    client broker = {0};
    bsk_producer *producer = NULL;
    bsk_channel_kind kind = BSK_QUEUE;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (!err && kind != BSK_QUEUE)
        err = bsk_fail(BSK_EINVAL, "only a queue can be called, and %s is not one", address);
    if (!err) err = output_check();
    if (!err) err = client_open(&broker);
    if (!err) err = bsk_producer_open(broker.bus, address, NULL, BROKER_WAIT_MS, &producer);
    if (!err) err = call(broker.rt, producer, address, operands[1]);
    int status = exit_status(err);
    bsk_producer_close(producer);
    client_close(&broker);
    return status;
}

const command call_command = {
    .name = "call",
    .summary = "send a request to a queue and print the reply",
    .usage = "ADDRESS MESSAGE [OPTION...]",
    .about = "Gives MESSAGE to one consumer of a queue, and prints its reply unchanged, with\n"
             "no line end added. Fails at once if nobody consumes; is never delivered twice.",
    .examples = "  busker call queue:shout hello\n"
                "  busker call queue:report 2024-06 --timeout 5m > june.pdf",
    .options = options,
    .needs = {"ADDRESS", "MESSAGE"},
    .max_operands = 2,
    .run = run,
};
