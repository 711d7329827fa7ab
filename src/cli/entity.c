/* busker entity: commands to an application's entities, and their states and events. */
#include "base/text.h"
#include "cli/app_client.h"
#include "cli/command.h"
#include "cli/consent.h"
#include "cli/entity_terms.h"
#include "cli/input.h"
#include "cli/output.h"
#include "program/message_json.h"
#include "program/program.h"
#include "program/report.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>

enum { APP, TYPE, ID, COMMAND }; /* the operands */

static struct {
    const char *at, *file, *id, *base;
    uint64_t after;
    bool raw;
} settings = {.file = "-"};

static const option get_options[] = {
    {"at", "VERSION|TIME", "as it was then", .text = &settings.at},
    {"raw", NULL, "print only the state's bytes, with no line end", .flag = &settings.raw},
    {0},
};

static const option log_options[] = {
    {"after", "VERSION", "only the events after this", .count = &settings.after, .zero = true},
    {0},
};

static const option command_options[] = {
    {"file", "FILE", "take the payload from there", .text = &settings.file},
    {"base", "VERSION", "refuse it unless the entity is at this version", .text = &settings.base},
    {"id", "ID", "lets it be run again after a doubt: a command with\nthis id is applied once",
     .text = &settings.id},
    {0},
};

static bsk_err no_such_entity(char **operands) {
    return bsk_fail(BSK_ENOTFOUND, "%s has no %s '%s'", operands[APP], operands[TYPE],
                    operands[ID]);
}

/* Like the other functions that make JSON, it gives NULL if there is no memory. */
static json_t *versioned_json(uint64_t version, int64_t time_ns, bsk_bytes type,
                              bsk_bytes payload) {
    time_text time = print_time(time_ns);
    json_t *object =
        json_pack("{sI ss*}", "version", (json_int_t)version, "time", version ? time.text : NULL);
    if (!json_put_bytes(object, "type", type) && !json_put_bytes(object, "payload", payload))
        return object;
    json_decref(object);
    return NULL;
}

static bsk_err print_state(const bsk_encoded_state *found) {
    if (settings.raw) return output_write(found->state.payload, &(size_t){0});
    return output_json(versioned_json(found->version, found->time_ns, bsk_text(found->state.type),
                                      found->state.payload));
}

static int run_get(char **operands) {
    app_client self = {0};
    bsk_as_of moment = {.size = sizeof moment};
    bsk_encoded_state *found = NULL;
    bsk_err err = settings.at ? parse_moment("--at", settings.at, &moment) : BSK_OK;
    if (!err) err = app_open(&self, operands[APP]);
    if (!err)
        err = bsk_read_entity_encoded(self.app, operands[TYPE], operands[ID], &moment,
                                      app_timeout_ms, &found);
    if (!err) err = found->version || settings.at ? print_state(found) : no_such_entity(operands);
    bsk_release(found);
    return app_close(&self, err);
}

static json_t *event_json(const bsk_event *event) {
    json_t *object = versioned_json(event->version, event->time_ns, event->type, event->payload);
    bool failed = json_object_set_new(object, "partition", json_integer(event->partition)) ||
                  json_object_set_new(object, "offset", json_integer((json_int_t)event->offset));
    bsk_header header;
    for (size_t cursor = 0; !failed && bsk_event_next_header(event, &cursor, &header);)
        if (bsk_bytes_equal(header.name, bsk_text("command")))
            failed = json_put_bytes(object, "command_id", header.value);
    if (!failed) return object;
    json_decref(object);
    return NULL;
}

typedef struct {
    app_client client;
    char **operands;
} entity_log;

static bsk_err read_page(void *user, const bsk_history_options *options, bsk_history **out) {
    const entity_log *log = user;
    return bsk_read_history(log->client.app, log->operands[TYPE], log->operands[ID], options,
                            app_timeout_ms, out);
}

static int run_log(char **operands) {
    entity_log log = {.operands = operands};
    uint64_t end;
    bsk_err err = app_open(&log.client, operands[APP]);
    if (!err) err = print_history(read_page, &log, settings.after, event_json, &end);
    return app_close(&log.client, err || end ? err : no_such_entity(operands));
}

static bsk_err read_payload(input *source, bsk_bytes *out) {
    bsk_err err = input_open(source, settings.file, true);
    source->limit = MAX_MESSAGE_BYTES - ENVELOPE_BYTES;
    while (!err && (err = input_next(source, out)) == BSK_ETIMEOUT) {
        (void)poll(&(struct pollfd){.fd = source->fd, .events = POLLIN}, 1, -1);
        err = input_read(source);
    }
    return err;
}

static bsk_err send_command(bsk_app *app, char **operands, bsk_bytes payload,
                            const command_terms *terms) {
    bsk_receipt receipt;
    bsk_err err = bsk_command_encoded(app, operands[TYPE], operands[ID],
                                      (bsk_encoded){operands[COMMAND], payload}, &terms->options,
                                      app_timeout_ms, &receipt);
    if (err == BSK_EINVAL) return bsk_fail(BSK_EFAILED, "%s", receipt.text); /* not wrong usage */
    if (err) return command_terms_explain(terms, err, "the command may have been applied");
    return output_json(json_pack("{sI sb sI sI}", "version", (json_int_t)receipt.version,
                                 "duplicate", receipt.duplicate, "partition",
                                 (json_int_t)receipt.position.partition, "offset",
                                 (json_int_t)receipt.position.offset));
}

static int run_command(char **operands) {
    app_client self = {0};
    input source = {0};
    command_terms terms;
    bsk_bytes payload;
    bsk_err err = command_terms_read(settings.id, settings.base, &terms);
    if (!err) err = bsk_check_name("entity's id", bsk_text(operands[ID]));
    if (!err) err = bsk_check_name("command's type", bsk_text(operands[COMMAND]));
    if (!err) err = output_check();
    if (!err) err = read_payload(&source, &payload);
    if (!err) err = app_open(&self, operands[APP]);
    if (!err) err = send_command(self.app, operands, payload, &terms);
    input_close(&source);
    return app_close(&self, err);
}

/* Reads the history, not the state, as an entity whose apply fails can still be erased. */
static bsk_err describe_erasure(bsk_app *app, char **operands) {
    bsk_history *page;
    bsk_err err =
        bsk_read_history(app, operands[TYPE], operands[ID],
                         BSK_OPTIONS(bsk_history_options, .limit = 1), app_timeout_ms, &page);
    if (err) return err;
    uint64_t events = page->version;
    bsk_release(page);
    if (!events) return no_such_entity(operands);
    return consent_ask("erase %s '%s' and its %" PRIu64 " event%s for good", operands[TYPE],
                       operands[ID], events, plural(events));
}

static bsk_err erase(bsk_app *app, char **operands) {
    bsk_err err = bsk_erase_entity(app, operands[TYPE], operands[ID], app_timeout_ms);
    if (err == BSK_EUNREACHABLE || err == BSK_ETIMEOUT || err == BSK_EUNKNOWN)
        return bsk_wrap(err, "the erasure is not finished, so run this again");
    if (err) return err;
    printf("erased %s '%s'\n", operands[TYPE], operands[ID]);
    return program_flush();
}

static int run_erase(char **operands) {
    app_client self = {0};
    bsk_err err = app_open(&self, operands[APP]);
    if (!err) err = (consent_given() ? erase : describe_erasure)(self.app, operands);
    return app_close(&self, err);
}

static const command get_state_command = {
    .name = "entity get",
    .summary = "print its state, now or as it was",
    .usage = "APP TYPE ID [OPTION...]",
    .about = "Prints a JSON object with the entity's version and time, and its state's type\n"
             "and payload. Exits 1 if it has no events.",
    .examples = "  busker entity get bank account ada\n"
                "  busker entity get bank account ada --at 2024-06-01T12:00:00Z\n"
                "  busker entity get bank account ada --raw |\n"
                "    protoc --decode bank.Account bank.proto",
    .options = get_options,
    .shared_options = app_options,
    .needs = {"APP", "TYPE", "ID"},
    .max_operands = 3,
    .only_lists = true,
    .run = run_get,
};

static const command log_command = {
    .name = "entity log",
    .summary = "list its events",
    .usage = "APP TYPE ID [OPTION...]",
    .about = "Prints each event as a JSON object with its version, time, type and payload,\n"
             "oldest first. Exits 1 if the entity has never had one.",
    .examples = "  busker entity log bank account ada\n"
                "  busker entity log bank account ada --after 100",
    .options = log_options,
    .shared_options = app_options,
    .needs = {"APP", "TYPE", "ID"},
    .max_operands = 3,
    .only_lists = true,
    .run = run_log,
};

static const command give_command = {
    .name = "entity command",
    .summary = "send it a command",
    .usage = "APP TYPE ID COMMAND [OPTION...]",
    .about = "Sends a command whose type has the name COMMAND, and whose payload is all of\n"
             "standard input. Prints the receipt as a JSON object once the events are on disk.\n"
             "A refusal exits 1, with the entity's reason.",
    .examples = "  echo 'cents: 500' | protoc --encode bank.Deposit bank.proto |\n"
                "    busker entity command bank account ada bank.Deposit --id gift-17\n"
                "  busker entity command bank account ada bank.Close --file /dev/null",
    .options = command_options,
    .shared_options = app_options,
    .needs = {"APP", "TYPE", "ID", "COMMAND"},
    .max_operands = 4,
    .run = run_command,
};

static const command erase_command = {
    .name = "entity erase",
    .summary = "remove it and all its events, for good",
    .usage = "APP TYPE ID [OPTION...]",
    .about = "Removes the entity's events, snapshots and timers, and what projectors have made\n"
             "of them. Its id can never be used again. If that is not done in time, it says\n"
             "what it waits for and exits 1, and can be run again. Without --yes it only says\n"
             "how much would go, and exits 1.",
    .examples = "  busker entity erase bank account ada --yes",
    .options = consent_options,
    .shared_options = app_options,
    .needs = {"APP", "TYPE", "ID"},
    .max_operands = 3,
    .run = run_erase,
};

static const command *const family[] = {
    &get_state_command, &log_command, &give_command, &erase_command, NULL,
};

const command entity_command = {
    .name = "entity",
    .summary = "read or erase an entity, or send it a command",
    .usage = "COMMAND APP TYPE ID [ARGUMENT...]",
    .about = "Works on one entity of an application that some node hosts. States, events and\n"
             "commands are bytes with a type's name; protoc turns protobuf into text and back.\n"
             "`busker entity COMMAND --help` says more.",
    .examples = "  busker entity command bank account ada bank.Deposit --file deposit.bin\n"
                "  busker entity get bank account ada\n"
                "  busker entity log bank account ada",
    .family = family,
};
