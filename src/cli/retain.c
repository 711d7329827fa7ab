/* busker retain: sets or shows the rules by which a stream lets its oldest messages go. */
#include "cli/command.h"
#include "program/client.h"
#include "program/program.h"
#include "program/report.h"
#include "program/units.h"

#include <busker/stream.h>
#include <inttypes.h>
#include <stdio.h>

static bsk_retention rules = {.size = sizeof rules};
static bool clear;

static const option options[] = {
    {"age", "DURATION", "remove messages older than this", .ms = &rules.age_ms},
    {"bytes", "SIZE", "remove the oldest until the rest is no larger", .size = &rules.bytes},
    {"acked", NULL, "remove what every group has acked", .flag = &rules.acked},
    {"clear", NULL, "drop the rules, and keep everything from now on", .flag = &clear},
    {0},
};

static bsk_err show(bsk_bus *bus, const char *address) {
    bsk_stream_info info = {.size = sizeof info};
    bsk_err err = bsk_stream_get_info(bus, address, STORE_WAIT_MS, &info);
    if (err) return err;
    printf("age %s\n", info.retain_age_ms ? print_duration(info.retain_age_ms).text : "none");
    printf("bytes %s\n", info.retain_bytes ? print_size(info.retain_bytes).text : "none");
    printf("acked %s\n", info.retain_acked ? "yes" : "no");
    printf("start %" PRIu64 "\nend %" PRIu64 "\n", info.start, info.end);
    printf("stored %" PRIu64 "\n", info.bytes);
    return program_flush();
}

static int run(char **operands) {
    const char *address = operands[0];
    bool has_rule = rules.age_ms || rules.bytes || rules.acked;
    client broker = {0};
    bsk_channel_kind kind = BSK_STREAM;
    bsk_err err = bsk_address_check(address, false, &kind);
    if (!err && kind != BSK_STREAM)
        err = bsk_fail(BSK_EINVAL, "only a stream has retention, and %s is not one", address);
    if (!err && clear && has_rule) err = bsk_fail(BSK_EINVAL, "give --clear or rules, not both");
    if (!err) err = client_open(&broker);
    if (!err)
        err = has_rule || clear ? bsk_retain(broker.bus, address, &rules, STORE_WAIT_MS)
                                : show(broker.bus, address);
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

const command retain_command = {
    .name = "retain",
    .summary = "set or show how long a stream keeps its messages",
    .usage = "ADDRESS [OPTION...]",
    .about = "Replaces a stream's rules with those given. Its oldest messages are removed for\n"
             "good once any one rule lets them go; with no rule, all stay. With no option it\n"
             "prints the rules, and the offsets and bytes that the stream holds.",
    .examples = "  busker retain stream:logs --age 7d --bytes 10GB\n"
                "  busker retain stream:jobs --acked\n"
                "  busker retain stream:logs\n"
                "  busker retain stream:logs --clear",
    .options = options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run,
};
