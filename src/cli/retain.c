/* busker retain: sets or shows the rules by which a stream lets its oldest messages go, and what
 * it keeps beside them. */
#include "cli/command.h"
#include "cli/consent.h"
#include "program/client.h"
#include "program/program.h"
#include "program/report.h"
#include "program/units.h"

#include <busker/stream.h>
#include <inttypes.h>
#include <stdio.h>

static bsk_retention rules = {.size = sizeof rules};
static bool clear, latest, no_latest;
static int64_t id_window_ms;

static const option options[] = {
    {"age", "DURATION", "remove messages older than this", .ms = &rules.age_ms},
    {"bytes", "SIZE", "remove the oldest until the rest is no larger", .size = &rules.bytes},
    {"acked", NULL, "remove what every group has acked", .flag = &rules.acked},
    {"clear", NULL, "drop those rules, and keep everything from now on", .flag = &clear},
    {"latest", NULL, "keep each key's last message, whatever is removed", .flag = &latest},
    {"no-latest", NULL, "stop that, and delete those values; needs --yes", .flag = &no_latest},
    {"id-window", "DURATION", "how long to remember ids (at first 1d), or forever",
     .ms = &id_window_ms, .forever = true},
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
    printf("latest %s\n", info.keeps_latest ? "yes" : "no");
    if (info.id_window_ms) /* an old broker has none */
        printf("id-window %s\n", info.id_window_ms == BSK_FOREVER
                                     ? "forever"
                                     : print_duration(info.id_window_ms).text);
    printf("delayed %" PRIu64 "\n", info.delayed);
    return program_flush();
}

static bool has_rule(void) {
    return rules.age_ms || rules.bytes || rules.acked;
}

static bsk_err check_usage(const char *address) {
    if (clear && has_rule()) return bsk_fail(BSK_EINVAL, "give --clear or rules, not both");
    if (latest && no_latest) return bsk_fail(BSK_EINVAL, "give --latest or --no-latest, not both");
    if (consent.dry_run && !no_latest) return bsk_fail(BSK_EINVAL, "--dry-run is for --no-latest");
    return check_is_stream(address, "retention");
}

static bsk_err drop_latest(bsk_bus *bus, const char *address) {
    bsk_stream_info info = {.size = sizeof info};
    bsk_err err = bsk_stream_get_info(bus, address, STORE_WAIT_MS, &info);
    if (err || !info.keeps_latest) return err;
    if (!consent_given()) return consent_ask("delete the latest values of %s", address);
    err = bsk_retain_latest(bus, address, false, STORE_WAIT_MS);
    if (!err) printf("deleted the latest values of %s\n", address);
    return err ? err : program_flush();
}

/* The rules that remove messages come last, so that the latest values are taken in first. */
static bsk_err change(bsk_bus *bus, const char *address) {
    bsk_err err = no_latest ? drop_latest(bus, address) : BSK_OK;
    if (consent.dry_run) return err;
    if (!err && latest) err = bsk_retain_latest(bus, address, true, STORE_WAIT_MS);
    if (!err && id_window_ms) err = bsk_retain_ids(bus, address, id_window_ms, STORE_WAIT_MS);
    if (!err && (has_rule() || clear)) err = bsk_retain(bus, address, &rules, STORE_WAIT_MS);
    return err;
}

static int run(char **operands) {
    const char *address = operands[0];
    bool changes = has_rule() || clear || latest || no_latest || id_window_ms;
    client broker = {0};
    bsk_err err = check_usage(address);
    if (!err) err = client_open(&broker);
    if (!err) err = changes ? change(broker.bus, address) : show(broker.bus, address);
    int status = exit_status(err);
    client_close(&broker);
    return status;
}

const command retain_command = {
    .name = "retain",
    .summary = "set or show how long a stream keeps its messages",
    .usage = "ADDRESS [OPTION...]",
    .about = "--age, --bytes and --acked replace a stream's rules with those given. Its oldest\n"
             "messages are removed for good once any one rule lets them go; with no rule, all\n"
             "stay. --latest and --id-window stand apart: they leave those rules alone, and\n"
             "last until they are changed. With no option it prints all of these, and the\n"
             "offsets and bytes that the stream holds.",
    .examples = "  busker retain stream:logs --age 7d --bytes 10GB\n"
                "  busker retain stream:jobs --acked\n"
                "  busker retain stream:prices --latest --age 1h\n"
                "  busker retain stream:logs\n"
                "  busker retain stream:logs --clear",
    .options = options,
    .shared_options = consent_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run,
};
