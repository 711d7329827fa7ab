/* busker projections, and busker projection rebuild and skip. */
#include "cli/command.h"
#include "cli/consent.h"
#include "cli/table.h"
#include "program/client.h"
#include "program/listing.h"
#include "program/program.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>

#define ANY UINT64_MAX

static struct { uint64_t partition, offset; } settings = {ANY, ANY};

static const option skip_options[] = {
    {"partition", "N", "which one, if it is stuck in several", .count = &settings.partition,
     .zero = true, .max = UINT32_MAX},
    {"offset", "N", "only if that is the event on which it is stuck", .count = &settings.offset,
     .zero = true, .max = INT64_MAX},
    {0},
};

static const column columns[] = {
    {"APP", "app", CELL_TEXT, false},
    {"NAME", "name", CELL_TEXT, false},
    {"PARTITION", "partition", CELL_NUMBER, false},
    {"OFFSET", "offset", CELL_NUMBER, false},
    {"LAG", "lag", CELL_NUMBER, false},
    {"SKIPPED", "skipped", CELL_NUMBER, false},
    {"DEAD", "dead_letters", CELL_COUNT_IF_ANY, true},
    {"STATE", "state", CELL_TEXT, false},
    {"ON", "error_offset", CELL_NUMBER, true},
    {"ERROR", "error", CELL_TEXT, true},
    {0},
};

static int list(char **operands) {
    client broker = {0};
    listing found = {0};
    const char *app = operands ? operands[0] : NULL;
    bsk_err err = client_open(&broker);
    if (!err) err = bsk_list_projections(broker.bus, app, STORE_WAIT_MS, list_projection, &found);
    err = listing_check(&found, err);
    int status = exit_status(err ? err : table_print(columns, found.doc.root));
    listing_free(&found);
    client_close(&broker);
    return status;
}

/* One projector, over its partitions. */
typedef struct {
    bsk_app *app;
    const char *name;
    uint64_t applied;
    uint32_t stuck; /* how many of the chosen partitions are; the last of those is: */
    uint32_t partition;
    bsk_projection_status status;
} projector;

/* With --partition no other partition is asked, so an unreachable one cannot fail the command. */
static bsk_err read_statuses(projector *self) {
    bool every = settings.partition == ANY;
    bsk_projection_status status = {.size = sizeof status};
    uint32_t partition = every ? 0 : (uint32_t)settings.partition;
    do {
        bsk_err err =
            bsk_projection_get_status(self->app, self->name, partition, STORE_WAIT_MS, &status);
        if (err) return err;
        self->applied += status.offset;
        if (!status.error || (settings.offset != ANY && settings.offset != status.error_offset))
            continue;
        self->stuck++;
        self->partition = partition;
        self->status = status;
    } while (every && ++partition < status.partitions);
    return BSK_OK;
}

static bsk_err rebuild(const projector *self) {
    if (!consent_given())
        return consent_ask("replace the rows that %s has made from %" PRIu64 " event%s", self->name,
                           self->applied, plural(self->applied));
    bsk_err err = bsk_projection_rebuild(self->app, self->name, STORE_WAIT_MS);
    if (!err)
        printf("rebuilding %s from %" PRIu64 " event%s\n", self->name, self->applied,
               plural(self->applied));
    return err;
}

static bsk_err skip(const projector *self) {
    uint64_t offset = self->status.error_offset;
    if (!self->stuck)
        return bsk_fail(BSK_ENOTFOUND, "%s is not stuck%s", self->name,
                        settings.partition == ANY && settings.offset == ANY ? "" : " there");
    if (self->stuck > 1)
        return bsk_fail(BSK_EINVAL, "%s is stuck in %u partitions; choose one with --partition",
                        self->name, self->stuck);
    if (!consent_given())
        return consent_ask("skip 1 event for good, at offset %" PRIu64 " of partition %u: %s",
                           offset, self->partition, self->status.error_text);
    bsk_err err =
        bsk_projection_skip(self->app, self->name, self->partition, offset, STORE_WAIT_MS);
    if (!err)
        printf("skipped 1 event, at offset %" PRIu64 " of partition %u\n", offset, self->partition);
    return err;
}

static int run(char **operands, bsk_err (*act)(const projector *self)) {
    client broker = {0};
    projector self = {.name = operands[1]};
    bsk_err err = client_open(&broker);
    if (!err) err = bsk_app_connect(broker.bus, operands[0], &self.app);
    if (!err) err = read_statuses(&self);
    if (!err) err = act(&self);
    int status = exit_status(err ? err : program_flush());
    bsk_app_close(self.app);
    client_close(&broker);
    return status;
}

static int run_rebuild(char **operands) {
    return run(operands, rebuild);
}

static int run_skip(char **operands) {
    return run(operands, skip);
}

const command projections_command = {
    .name = "projections",
    .summary = "show how far each projection has come",
    .usage = "[APP] [OPTION...]",
    .about = "Lists each partition of the async projectors of an application, or of all that\n"
             "are hosted. One that is stuck shows the offset that it is ON, and the ERROR.",
    .examples = "  busker projections\n"
                "  busker projections shop --json | jq 'select(.lag > 1000)'",
    .options = table_options,
    .max_operands = 1,
    .only_lists = true,
    .run = list,
};

static const command rebuild_command = {
    .name = "projection rebuild",
    .summary = "make its rows again from the first event",
    .usage = "APP NAME [OPTION...]",
    .about = "Has an async projector build its rows again beside those in use, and then\n"
             "replace them, without repeating its external intents or commands. It returns\n"
             "once the order is stored, and `busker projections` shows the progress. Without\n"
             "--yes it only says how much there is to do, and exits 1.",
    .examples = "  busker projection rebuild shop totals --yes",
    .options = consent_options,
    .needs = {"APP", "NAME"},
    .max_operands = 2,
    .run = run_rebuild,
};

static const command skip_command = {
    .name = "projection skip",
    .summary = "go on past the event on which it is stuck",
    .usage = "APP NAME [OPTION...]",
    .about = "Has a stuck projector pass over one event. The order is recorded, and holds in a\n"
             "rebuild too. Without --yes it only says which event that is, and exits 1.",
    .examples = "  busker projection skip shop mailer\n"
                "  busker projection skip shop mailer --partition 3 --offset 1207 --yes",
    .options = skip_options,
    .shared_options = consent_options,
    .needs = {"APP", "NAME"},
    .max_operands = 2,
    .run = run_skip,
};

static const command *const family[] = {&rebuild_command,
                                        &skip_command,
                                        &projection_dead_command,
                                        &projection_redrive_command,
                                        &projection_discard_command,
                                        NULL};

const command projection_command = {
    .name = "projection",
    .summary = "rebuild a projection, skip an event, or redrive dead letters",
    .usage = "COMMAND APP NAME [OPTION...]",
    .about = "Looks after an application's async projector, which `busker projections` names.\n"
             "`busker projection COMMAND --help` says more.",
    .examples = "  busker projection skip shop mailer --yes\n"
                "  busker projection rebuild shop totals --yes",
    .family = family,
};
