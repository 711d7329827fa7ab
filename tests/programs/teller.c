/* A bank and its client. tests/data/format-1 holds one of its stores, so keep its schema.
 *
 *     teller URL STORE    hosts the bank until a signal ends the process
 *     teller URL          answers each line of its input, trying until it has a final answer:
 *
 *         transfer ID FROM TO CENTS    two commands; FROM may be "-"
 *         balance ACCOUNT [VERSION]
 *         view NAME                    once it has caught up
 *         skip PARTITION OFFSET        for the projector "fussy"
 *         rebuild NAME */
#include <busker/busker.h>
#include <busker/postgres.h>
#include <busker/sqlite.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { PARTITIONS = 4, TIMEOUT_MS = 30000, UNLUCKY = 1313, WORDS = 5 };

typedef struct {
    int64_t cents;
} transfer, moved, balance;
BSK_FLAT_MESSAGE(transfer);
BSK_FLAT_MESSAGE(moved);
BSK_FLAT_MESSAGE(balance);

static bsk_err decide(bsk_decision *out, const balance *state, const transfer *command) {
    if (command->cents < -state->cents) return bsk_fail(BSK_EDENIED, "not enough money");
    return bsk_emit_event(out, BSK_MSG(moved, command));
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, balance, (transfer, decide), (moved, apply));

static int64_t cents_of(const bsk_event *event) {
    const moved *msg = BSK_AS(moved, event->msg);
    return msg ? msg->cents : 0;
}

static bsk_bytes key_all(const bsk_event *event, char scratch[static 1024]) {
    (void)event;
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "all")};
}

/* Counts each account's events in its records, and shows that count. */
static bsk_err count_moves(void *user, const bsk_event *event, bsk_storages *state,
                           bsk_intents *intents) {
    (void)user;
    if (cents_of(event) == UNLUCKY) return bsk_fail(BSK_EFAILED, "unlucky");
    bsk_bytes count;
    bsk_intend_add(intents, BSK_RECORDS, event->key, 1);
    bsk_get(state, BSK_RECORDS, event->key, &count);
    return bsk_intend(intents, BSK_PUT, "moves", event->key, count);
}

static const bsk_intake at_once = {sizeof at_once, .sync = true};
static const bsk_projector fussy = {sizeof fussy, "fussy", count_moves, .user = NULL};
static const bsk_view views[] = {
    {sizeof *views, "balances", BSK_SUM, .intake = &at_once, .amount = cents_of},
    {sizeof *views, "events", BSK_COUNT, .intake = &at_once, .key = key_all},
    {sizeof *views, "total", BSK_SUM, .key = key_all, .amount = cents_of},
    {sizeof *views, "moves", BSK_LATEST, .projector = "fussy"},
};
static const bsk_schema bank = {
    sizeof bank,
    "bank",
    BSK_ENTITIES(account),
    BSK_LIST(bsk_view, &views[0], &views[1], &views[2], &views[3]),
    BSK_LIST(bsk_projector, &fussy),
    .partitions = PARTITIONS,
    .snapshot_every = 10,
    .idle_ms = 20,
    .remember_ms = BSK_FOREVER,
};

static bsk_err host(bsk_runtime *rt, const char *url, const char *place) {
    bsk_store *store;
    bsk_net *net;
    bsk_bus *bus;
    bsk_app *app;
    bsk_err err = strstr(place, "://") ? bsk_postgres_open(place, NULL, &store)
                                       : bsk_sqlite_open(place, NULL, &store);
    if (!err)
        err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &bank, &app);
    if (!err) err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = url), &net);
    if (err) return err;
    printf("ready on %s\n", bsk_net_url(net));
    for (;;) pause();
}

/* Prints "ID VERSION", with "again" if it had been applied before, or "ID refused". */
static bsk_err move(bsk_app *app, const char *id, const char *half, const char *who,
                    int64_t cents) {
    char whole_id[80];
    snprintf(whole_id, sizeof whole_id, "%s-%s", id, half);
    bsk_receipt receipt;
    bsk_err err;
    do
        err = bsk_command(app, "account", who, BSK_MSG(transfer, &(transfer){cents}),
                          BSK_OPTIONS(bsk_command_options, .id = whole_id), TIMEOUT_MS, &receipt);
    while (err == BSK_EUNKNOWN || err == BSK_ETIMEOUT);
    if (err == BSK_EDENIED) printf("%s refused\n", whole_id);
    if (!err)
        printf("%s %" PRIu64 "%s\n", whole_id, receipt.version, receipt.duplicate ? " again" : "");
    return err;
}

static bsk_err do_transfer(bsk_app *app, char words[WORDS][32]) {
    int64_t cents = strtoll(words[4], NULL, 10);
    bsk_err err =
        strcmp(words[2], "-") == 0 ? BSK_OK : move(app, words[1], "out", words[2], -cents);
    if (err) return err == BSK_EDENIED ? BSK_OK : err;
    return move(app, words[1], "in", words[3], cents);
}

static bsk_err show_balance(bsk_app *app, const char *who, const char *version) {
    bsk_entity_state *found;
    bsk_as_of as_of = {sizeof as_of, *version != 0, .version = strtoull(version, NULL, 10)};
    bsk_err err =
        bsk_read_entity(app, "account", who, BSK_TYPE(balance), &as_of, TIMEOUT_MS, &found);
    if (!err)
        printf("%" PRId64 " at %" PRIu64 "\n", ((const balance *)found->state.value)->cents,
               found->version);
    bsk_release(found);
    return err;
}

static bsk_err show_view(bsk_app *app, const char *name) {
    bsk_view_rows *page = NULL;
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && i < PARTITIONS; i++) {
        bsk_projection_status log = {.size = sizeof log};
        bsk_release(page);
        page = NULL;
        err = bsk_projection_get_status(app, "total", i, TIMEOUT_MS, &log);
        bsk_position end = {i, log.offset + log.lag};
        if (!err)
            err =
                bsk_read_view(app, name, BSK_OPTIONS(bsk_query, .after = &end), TIMEOUT_MS, &page);
    }
    for (size_t i = 0; !err && i < page->count; i++)
        printf("%s=%s%c", (const char *)page->rows[i].key.data,
               (const char *)page->rows[i].value.data, i + 1 < page->count ? ' ' : '\n');
    bsk_release(page);
    return err;
}

static bsk_err skip(bsk_app *app, uint32_t partition, uint64_t offset) {
    bsk_err err;
    while ((err = bsk_projection_skip(app, "fussy", partition, offset, TIMEOUT_MS)) == BSK_EINVAL)
        usleep(1000); /* it has yet to come to that event */
    return err;
}

static bsk_err answer(bsk_app *app, const char *line) {
    char words[WORDS][32] = {""};
    sscanf(line, "%31s %31s %31s %31s %31s", words[0], words[1], words[2], words[3], words[4]);
    if (strcmp(words[0], "transfer") == 0) return do_transfer(app, words);
    if (strcmp(words[0], "balance") == 0) return show_balance(app, words[1], words[2]);
    if (strcmp(words[0], "view") == 0) return show_view(app, words[1]);
    if (strcmp(words[0], "rebuild") == 0) return bsk_projection_rebuild(app, words[1], TIMEOUT_MS);
    if (strcmp(words[0], "skip") != 0) return bsk_fail(BSK_EINVAL, "what is '%s'?", words[0]);
    return skip(app, (uint32_t)strtoul(words[1], NULL, 10), strtoull(words[2], NULL, 10));
}

static bsk_err serve_input(bsk_runtime *rt, const char *url) {
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_err err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_connect(net, url, TIMEOUT_MS, &bus);
    if (!err) err = bsk_app_connect(bus, "bank", &app);
    for (char line[256]; !err && fgets(line, sizeof line, stdin);) err = answer(app, line);
    bsk_app_close(app);
    bsk_bus_close(bus);
    return err;
}

int main(int argc, char **argv) {
    bsk_runtime *rt = NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    bsk_err err = argc > 1 ? bsk_start(NULL, &rt) : bsk_fail(BSK_EINVAL, "teller URL [STORE]");
    if (!err) err = argc > 2 ? host(rt, argv[1], argv[2]) : serve_input(rt, argv[1]);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
