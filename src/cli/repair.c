/* busker seek, pause, resume, retry, redrive, trim and rm. */
#include "cli/command.h"
#include "cli/consent.h"
#include "program/client.h"
#include "program/place.h"
#include "program/program.h"
#include "program/report.h"

#include <busker/admin.h>
#include <busker/stream.h>
#include <inttypes.h>
#include <stdio.h>

static struct { const char *group, *from, *to; } settings;

static const option group_options[] = {
    {"group", "NAME", "this group of the stream", .text = &settings.group, .letter = 'g'},
    {0},
};

static const option seek_options[] = {
    {"group", "NAME", "the group to move", .text = &settings.group, .letter = 'g'},
    {"to", "PLACE", "start, end, an offset or an RFC 3339 time", .text = &settings.to},
    {0},
};

static const option retry_options[] = {
    {"group", "NAME", "the group whose retries they are", .text = &settings.group, .letter = 'g'},
    {"dry-run", NULL, "only say how many there are", .flag = &consent.dry_run},
    {0},
};

static const option redrive_options[] = {
    {"group", "NAME", "the group whose dead letters they are", .text = &settings.group,
     .letter = 'g'},
    {"from", "PLACE",
     "the first to return: start, end, an offset or an\nRFC 3339 time, in the dead-letter stream",
     .text = &settings.from},
    {"to", "PLACE", "the first not to return, likewise", .text = &settings.to},
    {"dry-run", NULL, "only say how many there are", .flag = &consent.dry_run},
    {0},
};

static const option trim_options[] = {
    {"to", "PLACE",
     "stream: the first to keep, as an offset or an\nRFC 3339 time; or end, to keep none",
     .text = &settings.to},
    {0},
};

typedef struct {
    client broker;
    const char *address;
    bsk_channel_kind kind;
    bsk_repair_options options;
    bsk_repair_result result;
} admin_command;

enum { NEEDS_GROUP = 1, NEEDS_PLACE = 2 }; /* on a stream */

static bsk_err read_settings(admin_command *self, unsigned needs) {
    bsk_err err = bsk_address_check(self->address, false, &self->kind);
    if (err) return err;
    bsk_channel_kind kind = self->kind;
    if (kind == BSK_TOPIC) return bsk_fail(BSK_EINVAL, "a topic keeps nothing to repair");
    if (kind == BSK_QUEUE && (settings.group || settings.to || (needs & NEEDS_GROUP)))
        return bsk_fail(BSK_EINVAL, "a queue has no groups, places or dead letters");
    if (kind == BSK_QUEUE) return BSK_OK;
    if ((needs & NEEDS_GROUP) && !settings.group) return bsk_fail(BSK_EINVAL, "missing --group");
    if ((needs & NEEDS_PLACE) && !settings.to) return bsk_fail(BSK_EINVAL, "missing --to");
    bsk_repair_options *out = &self->options;
    if (settings.from)
        err =
            parse_place("--from", settings.from, &out->from, &out->from_offset, &out->from_time_ns);
    if (err || !settings.to) return err;
    return parse_place("--to", settings.to, &out->to, &out->to_offset, &out->to_time_ns);
}

static bsk_err send_command(admin_command *self, bsk_repair *repair, bool for_real) {
    self->options.dry_run = !for_real;
    bsk_err err =
        repair(self->broker.bus, self->address, &self->options, STORE_WAIT_MS, &self->result);
    return err == BSK_ETIMEOUT && for_real ? bsk_wrap(err, "it may have been done") : err;
}

static int run(char **operands, unsigned needs, bsk_err (*act)(admin_command *self)) {
    admin_command self = {.address = operands[0],
                          .options = {sizeof self.options, .group = settings.group},
                          .result = {.size = sizeof self.result}};
    bsk_err err = read_settings(&self, needs);
    if (!err) err = client_open(&self.broker);
    if (!err) err = act(&self);
    int status = exit_status(err ? err : program_flush());
    client_close(&self.broker);
    return status;
}

#define COUNTED(count) (count), plural(count)

/* A seek that skips nothing needs no --yes. If it also repeats nothing it is not sent at all, since
 * the stream's end may move meanwhile, and the seek would then skip messages. */
static bsk_err move_group(admin_command *self) {
    const bsk_repair_result *got = &self->result;
    bsk_err err = send_command(self, bsk_seek_group, consent_given());
    if (!err && !consent_given() && (got->lost || consent.dry_run))
        return consent_ask("skip %" PRIu64 " unacked message%s and repeat %" PRIu64,
                           COUNTED(got->lost), got->repeated);
    if (!err && !consent_given() && got->repeated) err = send_command(self, bsk_seek_group, true);
    if (!err)
        printf("skipped %" PRIu64 " unacked message%s; %" PRIu64 " will come again\n",
               COUNTED(got->lost), got->repeated);
    return err;
}

static bsk_err stop_deliveries(admin_command *self) {
    return send_command(self, bsk_pause, true);
}

static bsk_err restart_deliveries(admin_command *self) {
    return send_command(self, bsk_resume, true);
}

static bsk_err make_retries_due(admin_command *self) {
    bsk_err err = send_command(self, bsk_retry_now, !consent.dry_run);
    if (!err)
        printf("%s %" PRIu64 " message%s due now\n", consent.dry_run ? "would make" : "made",
               COUNTED(self->result.repeated));
    return err;
}

static bsk_err return_dead_letters(admin_command *self) {
    /* To bsk_redrive, the start as `to` means that there is no limit. */
    if (settings.to && self->options.to == BSK_FROM_START) self->options.to = BSK_FROM_OFFSET;
    bsk_err err = send_command(self, bsk_redrive, !consent.dry_run);
    if (!err)
        printf("%s %" PRIu64 " dead letter%s to %s\n",
               consent.dry_run ? "would return" : "returned", COUNTED(self->result.repeated),
               settings.group);
    return err;
}

/* What a stream keeps beside its messages; nothing for a queue or a group. */
static bsk_err look_beside(const admin_command *self, bsk_stream_info *out) {
    *out = (bsk_stream_info){.size = sizeof *out};
    if (self->kind != BSK_STREAM || settings.group) return BSK_OK;
    return bsk_stream_get_info(self->broker.bus, self->address, STORE_WAIT_MS, out);
}

static bsk_err delete_messages(admin_command *self) {
    bsk_stream_info info;
    bsk_err err = look_beside(self, &info);
    if (!err) err = send_command(self, bsk_trim, consent_given());
    if (err) return err;
    uint64_t lost = self->result.lost;
    const char *spared = info.keeps_latest ? "; each key's latest value stays" : "";
    if (!consent_given())
        return consent_ask("delete %" PRIu64 " message%s%s", COUNTED(lost), spared);
    printf("deleted %" PRIu64 " message%s%s\n", COUNTED(lost), spared);
    return BSK_OK;
}

static bsk_err delete_whole(admin_command *self) {
    bsk_stream_info info;
    bsk_err err = look_beside(self, &info);
    if (!err) err = send_command(self, bsk_remove, consent_given());
    if (err) return err;
    char delayed[48] = "", what[2 * BSK_TEXT_MAX];
    if (info.delayed)
        snprintf(delayed, sizeof delayed, ", %" PRIu64 " delayed message%s", COUNTED(info.delayed));
    snprintf(what, sizeof what, "%s%s with %" PRIu64 "%s message%s%s%s%s",
             settings.group ? "the group " : "", settings.group ? settings.group : self->address,
             self->result.lost, settings.group ? " unacked" : "", plural(self->result.lost),
             delayed, info.keeps_latest ? ", its latest values" : "",
             info.delayed || info.keeps_latest ? " and any ids" : "");
    if (!consent_given()) return consent_ask("delete %s", what);
    printf("deleted %s\n", what);
    return BSK_OK;
}

static int run_seek(char **operands) {
    return run(operands, NEEDS_GROUP | NEEDS_PLACE, move_group);
}

static int run_pause(char **operands) {
    return run(operands, 0, stop_deliveries);
}

static int run_resume(char **operands) {
    return run(operands, 0, restart_deliveries);
}

static int run_retry(char **operands) {
    return run(operands, NEEDS_GROUP, make_retries_due);
}

static int run_redrive(char **operands) {
    return run(operands, NEEDS_GROUP, return_dead_letters);
}

static int run_trim(char **operands) {
    return run(operands, NEEDS_PLACE, delete_messages);
}

static int run_rm(char **operands) {
    return run(operands, 0, delete_whole);
}

const command seek_command = {
    .name = "seek",
    .summary = "move a stream's group to another place",
    .usage = "ADDRESS --group NAME --to PLACE [OPTION...]",
    .about = "Has a group go on from a place, with all before it acked and nothing after. Its\n"
             "consumers may stay connected. If it would skip messages that are not acked, it\n"
             "says how many, and needs --yes.",
    .examples = "  busker seek stream:orders --group billing --to start\n"
                "  busker seek stream:orders --group billing --to 2024-06-01T12:00:00Z\n"
                "  busker seek stream:orders --group billing --to end --yes",
    .options = seek_options,
    .shared_options = consent_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_seek,
};

const command pause_command = {
    .name = "pause",
    .summary = "stop handing out a queue's or a group's messages",
    .usage = "ADDRESS [OPTION...]",
    .about = "Pauses a queue, one group, or all the groups that a stream has now. Publishing\n"
             "goes on, and consumers keep what they hold. A group's pause is stored; a\n"
             "queue's, like its messages, is only in memory.",
    .examples = "  busker pause stream:orders --group billing\n"
                "  busker pause queue:resize",
    .options = group_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_pause,
};

const command resume_command = {
    .name = "resume",
    .summary = "undo a pause",
    .usage = "ADDRESS [OPTION...]",
    .about = "Hands out messages again: a queue's, one group's, or those of all a stream's\n"
             "groups.",
    .examples = "  busker resume stream:orders --group billing\n"
                "  busker resume queue:resize",
    .options = group_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_resume,
};

const command retry_command = {
    .name = "retry",
    .summary = "make a group's retries due now",
    .usage = "ADDRESS --group NAME [OPTION...]",
    .about = "Ends the wait of every message that a group would retry later, or that was put\n"
             "off. Each keeps its count of attempts. `busker pending` lists them.",
    .examples = "  busker pending stream:orders --group billing --state retrying\n"
                "  busker retry stream:orders --group billing",
    .options = retry_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_retry,
};

const command redrive_command = {
    .name = "redrive",
    .summary = "give a group its dead letters again",
    .usage = "ADDRESS --group NAME [OPTION...]",
    .about = "Returns a group's dead letters to that group alone, as they first came and with\n"
             "fresh attempts. They stay in stream:NAME.dead.GROUP, but none is returned twice.\n"
             "--from and --to are places in that stream, so a time is when a message died.\n"
             "The group skips any that has expired, and `busker info` counts those.",
    .examples = "  busker sub stream:orders.dead.billing --json --idle 1s\n"
                "  busker redrive stream:orders --group billing\n"
                "  busker redrive stream:orders --group billing --from 7 --to 8",
    .options = redrive_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_redrive,
};

const command trim_command = {
    .name = "trim",
    .summary = "delete a stream's oldest messages, or empty a queue",
    .usage = "ADDRESS [--to PLACE] [OPTION...]",
    .about = "Deletes a stream's messages before a place, acked or not; offsets stay as they\n"
             "are. It spares latest values, ids and delayed messages. On a queue it fails\n"
             "every message that waits. Without --yes it only says how many, and exits 1.",
    .examples = "  busker trim stream:logs --to 2024-06-01T00:00:00Z --dry-run\n"
                "  busker trim stream:logs --to 1000000 --yes\n"
                "  busker trim queue:resize --yes",
    .options = trim_options,
    .shared_options = consent_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_trim,
};

const command rm_command = {
    .name = "rm",
    .summary = "delete a stream, a group or a queue",
    .usage = "ADDRESS [OPTION...]",
    .about = "Deletes a stream with its groups, latest values, ids and delayed messages; or\n"
             "one group; or what waits in a queue. Dead letters stay. Clients of a deleted\n"
             "stream make it anew, empty; those of a group are refused. Without --yes it only\n"
             "says how much would go, and exits 1.",
    .examples = "  busker rm stream:orders --group audit --yes\n"
                "  busker rm stream:ordres --yes",
    .options = group_options,
    .shared_options = consent_options,
    .needs = {"ADDRESS"},
    .max_operands = 1,
    .run = run_rm,
};
