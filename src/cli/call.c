/* busker call: one request to a queue, and its reply. */
#include "cli/client.h"
#include "cli/command.h"
#include "cli/output.h"
#include "program/report.h"
#include "program/units.h"

static int64_t timeout_ms = 30000;

static const option options[] = {
    {"timeout", "DURATION", "how long to wait for the reply (default 30s)", .ms = &timeout_ms,
     .forever = true},
    {0},
};

static bsk_err call(bsk_producer *producer, const char *address, const char *message) {
    bsk_buf *reply = NULL;
    bsk_err err = bsk_call(producer, bsk_text(message), NULL, timeout_ms, &reply);
    if (err == BSK_ETIMEOUT)
        return bsk_fail(err, "timed out: no reply from %s within %s; the work may yet be done",
                        address, print_duration(timeout_ms).text);
    if (err)
        return bsk_wrap(err, "the call to %s %s", address,
                        err == BSK_EUNKNOWN ? "ended unknown" : "failed");
    size_t written = 0;
    err = output_write(bsk_buf_bytes(reply), &written);
    bsk_buf_unref(reply);
    return err;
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
    if (!err) err = call(producer, address, operands[1]);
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
