/* busker get: prints a key's latest value. */
#include "cli/command.h"
#include "cli/output.h"
#include "program/client.h"
#include "program/message_json.h"
#include "program/report.h"

#include <busker/stream.h>

static message_format format;

static const option options[] = {
    {"json", NULL, "print a JSON object, with offset, time and sender", .flag = &format.json},
    {"raw", NULL, "print the value with no line end", .flag = &format.raw},
    {0},
};

static bsk_err print_latest(bsk_bus *bus, const char *address, const char *key) {
    bsk_delivery *latest = NULL;
    bsk_buffer text = {0};
    bsk_err err = bsk_get_latest(bus, address, bsk_text(key), STORE_WAIT_MS, &latest);
    if (!err) err = message_print(latest, format, &text);
    if (!err) err = output_write(bsk_buffer_bytes(&text), &(size_t){0});
    bsk_buffer_free(&text, NULL);
    bsk_latest_free(latest);
    return err;
}

static int run(char **operands) {
    client broker = {0};
    bsk_err err = check_is_stream(operands[0], "latest values");
    if (!err) err = message_format_check(format);
    if (!err) err = client_open(&broker);
    if (!err) err = print_latest(broker.bus, operands[0], operands[1]);
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

const command get_command = {
    .name = "get",
    .summary = "print a key's latest value in a stream",
    .usage = "ADDRESS KEY [OPTION...]",
    .about = "Prints the last message with that key, from a stream that has `retain --latest`.\n"
             "It sees every publish that was acked before it. Exits 1 if the key has no value.",
    .examples = "  busker get stream:prices lamp\n"
                "  busker get stream:prices lamp --json",
    .options = options,
    .needs = {"ADDRESS", "KEY"},
    .max_operands = 2,
    .run = run,
};
