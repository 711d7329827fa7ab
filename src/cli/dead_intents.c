/* busker projection dead, redrive and discard. */
#include "cli/command.h"
#include "cli/consent.h"
#include "cli/table.h"
#include "program/client.h"
#include "program/listing.h"
#include "program/program.h"
#include "program/report.h"
#include "program/times.h"

#include <busker/dead_intents.h>
#include <inttypes.h>
#include <stdio.h>

#define ANY UINT64_MAX

enum { REDRIVE_WAIT_MS = 30 * 60000 }; /* a mail server may take minutes over each step */

static struct { uint64_t partition, offset; } settings = {ANY, ANY};

static const option choice_options[] = {
    {"partition", "N", "only those of this partition", .count = &settings.partition, .zero = true,
     .max = UINT32_MAX},
    {"offset", "N", "only those of the event at this offset", .count = &settings.offset,
     .zero = true, .max = INT64_MAX},
    {0},
};

static const column columns[] = {
    {"PARTITION", "partition", CELL_NUMBER, false}, {"OFFSET", "offset", CELL_NUMBER, false},
    {"ENTITY", "entity", CELL_TEXT, true},          {"AGE", "time", CELL_AGE, false},
    {"REASON", "reason", CELL_TEXT, false},         {0},
};

/* One pass over the chosen dead letters. */
typedef struct pass pass;
struct pass {
    bsk_err (*act)(pass *self, const bsk_dead_intent *letter);
    bsk_app *app;
    table rows;
    uint64_t done, failed;
};

/* One that is gone since the listing has been dealt with by somebody else. */
static bsk_err visit(void *user, const bsk_dead_intent *letter) {
    pass *self = user;
    if ((settings.partition != ANY && settings.partition != letter->event.partition) ||
        (settings.offset != ANY && settings.offset != letter->event.offset))
        return BSK_OK;
    bsk_err err = self->act(self, letter);
    self->done += !err;
    if (err != BSK_EFAILED) return err == BSK_ENOTFOUND ? BSK_OK : err;
    self->failed++;
    printf("offset %" PRIu64 " of partition %u: %s\n", letter->event.offset,
           letter->event.partition, bsk_detail());
    return BSK_OK;
}

static int run(char **operands, pass *self, bsk_err (*finish)(pass *self, bsk_err err)) {
    client broker = {0};
    bsk_err err = client_open(&broker);
    if (!err) err = bsk_app_connect(broker.bus, operands[0], &self->app);
    if (!err) err = bsk_projection_list_dead(self->app, operands[1], STORE_WAIT_MS, visit, self);
    err = finish(self, err);
    int status = exit_status(err ? err : program_flush());
    bsk_app_close(self->app);
    client_close(&broker);
    return status;
}

static bsk_err add_row(pass *self, const bsk_dead_intent *letter) {
    listing row = {.doc.root = json_object()};
    document *doc = &row.doc;
    put_count(doc, doc->root, "partition", letter->event.partition);
    put_count(doc, doc->root, "offset", letter->event.offset);
    put_text(doc, doc->root, "stable_key", letter->stable_key);
    if (*letter->entity) put_text(doc, doc->root, "entity", letter->entity);
    put_text(doc, doc->root, "storage", letter->storage);
    put_text(doc, doc->root, "time", print_time(letter->time_ns).text);
    put_text(doc, doc->root, "reason", letter->reason);
    bsk_err err = listing_check(&row, BSK_OK);
    if (!err) err = table_add(&self->rows, doc->root);
    listing_free(&row);
    return err;
}

static bsk_err print_rows(pass *self, bsk_err err) {
    return table_finish(&self->rows, err);
}

static int run_dead(char **operands) {
    return run(operands, &(pass){add_row, .rows.columns = columns}, print_rows);
}

static bsk_err report(const pass *self, const char *verb, bsk_err err) {
    if (!err || self->done)
        printf("%s %" PRIu64 " dead letter%s\n", verb, self->done, plural(self->done));
    if (err || !self->failed) return err;
    return bsk_fail(BSK_EFAILED, "%" PRIu64 " failed, and %s kept", self->failed,
                    self->failed == 1 ? "is" : "are");
}

static bsk_err redrive(pass *self, const bsk_dead_intent *letter) {
    return bsk_projection_redrive(self->app, letter, REDRIVE_WAIT_MS);
}

static bsk_err report_redriven(pass *self, bsk_err err) {
    return report(self, "sent", err);
}

static int run_redrive(char **operands) {
    return run(operands, &(pass){.act = redrive}, report_redriven);
}

static bsk_err discard(pass *self, const bsk_dead_intent *letter) {
    return consent_given() ? bsk_projection_discard_dead(self->app, letter, STORE_WAIT_MS) : BSK_OK;
}

static bsk_err report_discarded(pass *self, bsk_err err) {
    if (consent_given()) return report(self, "discarded", err);
    return err ? err
               : consent_ask("discard %" PRIu64 " dead letter%s", self->done, plural(self->done));
}

static int run_discard(char **operands) {
    return run(operands, &(pass){.act = discard}, report_discarded);
}

const command projection_dead_command = {
    .name = "projection dead",
    .summary = "list the intents that a server has refused for good",
    .usage = "APP NAME [OPTION...]",
    .about = "Lists a projector's dead letters: its mails, requests and other external intents\n"
             "that were refused for good, each with its event and the server's words.",
    .examples = "  busker projection dead shop mailer",
    .options = choice_options,
    .shared_options = table_options,
    .needs = {"APP", "NAME"},
    .max_operands = 2,
    .only_lists = true,
    .run = run_dead,
};

const command projection_redrive_command = {
    .name = "projection redrive",
    .summary = "send its dead letters again",
    .usage = "APP NAME [OPTION...]",
    .about = "Sends each dead letter once more, under its stable key, and deletes it if that\n"
             "works. One that fails is kept, its error is printed, and the exit status is 1.",
    .examples = "  busker projection redrive shop mailer\n"
                "  busker projection redrive shop mailer --partition 3 --offset 1207",
    .options = choice_options,
    .needs = {"APP", "NAME"},
    .max_operands = 2,
    .run = run_redrive,
};

const command projection_discard_command = {
    .name = "projection discard",
    .summary = "delete its dead letters without sending them",
    .usage = "APP NAME [OPTION...]",
    .about = "Deletes a projector's dead letters. Without --yes it only says how many would\n"
             "go, and exits 1.",
    .examples = "  busker projection discard shop mailer --partition 3 --offset 1207 --yes",
    .options = choice_options,
    .shared_options = consent_options,
    .needs = {"APP", "NAME"},
    .max_operands = 2,
    .run = run_discard,
};
