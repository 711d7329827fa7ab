#include "support/bank.h"

#include <busker/busker.h>
#include <stdio.h>

BSK_FLAT_MESSAGE(transfer);
BSK_FLAT_MESSAGE(moved);
BSK_FLAT_MESSAGE(balance);

_Atomic int64_t unappliable_cents;
atomic_long events_applied;
void (*_Atomic before_apply)(void);

static bsk_err decide(bsk_decision *out, const balance *state, const transfer *command) {
    if (command->cents < -state->cents) return bsk_fail(BSK_EFAILED, OVERDRAFT);
    bsk_err err = BSK_OK;
    for (int64_t i = 0; !err && command->cents && i <= command->repeats; i++)
        err = bsk_emit_event(out, BSK_MSG(moved, &(moved){command->cents}));
    return err;
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    if (before_apply) before_apply();
    if (msg->cents == unappliable_cents) return bsk_fail(BSK_EINVAL, "a planted event");
    events_applied++;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, balance, (transfer, decide), (moved, apply));

int64_t cents_of(const bsk_event *event) {
    const moved *msg = BSK_AS(moved, event->msg);
    return msg ? msg->cents : 0;
}

bsk_bytes key_all(const bsk_event *event, char scratch[static 1024]) {
    (void)event;
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "all")};
}

void bank_close_host(test_bank *bank) {
    if (bank->app == bank->host) bank->app = NULL;
    bsk_app_close(bank->host);
    bank->host = NULL;
}

static void close_bank(void *block) {
    test_bank *bank = block;
    bank_close_host(bank);
    bsk_app_close(bank->app);
}

void bank_restart(test_bank *bank) {
    bank_close_host(bank);
    assert_ok(bsk_app_open(bank->b->server->bus, &bank->schema, &bank->host));
    if (bank->b->setting == IN_PROCESS) bank->app = bank->host;
    else if (!bank->app) assert_ok(bsk_app_connect(bank->b->bus, bank->schema.name, &bank->app));
}

test_bank *bank_open_on(test_bus *b, const bsk_schema *schema) {
    static const bsk_entity_type *const accounts[] = {BSK_ENTITY_TYPE(account), NULL};
    test_bank *bank = world_alloc(b->w, sizeof *bank, close_bank);
    *bank = (test_bank){.w = b->w, .b = b, .store = b->store, .schema = *schema};
    if (!schema->name) bank->schema.name = "bank";
    if (!schema->entities) bank->schema.entities = accounts;
    if (!schema->partitions) bank->schema.partitions = 1;
    unappliable_cents = 0;
    before_apply = (void (*)(void))NULL;
    bank_restart(bank);
    return bank;
}

bsk_err try_transfer(test_bank *bank, const char *id, transfer command,
                     const bsk_command_options *options, bsk_receipt *out) {
    return bsk_command(bank->app, "account", id, BSK_MSG(transfer, &command), options, PATIENCE_MS,
                       out);
}

bsk_receipt bank_deposit(source_line at, test_bank *bank, const char *id, int64_t cents) {
    bsk_receipt receipt;
    check_result(at, "a deposit", try_transfer(bank, id, (transfer){cents, 0}, NULL, &receipt),
                 BSK_OK);
    return receipt;
}

bsk_err try_read(test_bank *bank, const char *id, const bsk_as_of *as_of, bsk_entity_state *head,
                 int64_t *cents) {
    bsk_entity_state *state;
    bsk_err err =
        bsk_read_entity(bank->app, "account", id, BSK_TYPE(balance), as_of, PATIENCE_MS, &state);
    if (!err && head) *head = *state;
    if (!err && cents) *cents = ((const balance *)state->state.value)->cents;
    bsk_release(state);
    return err;
}

void bank_expect_balance(source_line at, test_bank *bank, const char *id, const bsk_as_of *as_of,
                         int64_t cents, uint64_t version) {
    bsk_entity_state head = {0};
    int64_t found = 0;
    check_result(at, "a read", try_read(bank, id, as_of, &head, &found), BSK_OK);
    if (found != cents || head.version != version)
        fail_at(at, "%s has %jd at version %ju, not %jd at %ju", id, (intmax_t)found,
                (uintmax_t)head.version, (intmax_t)cents, (uintmax_t)version);
}

const char *rows_of(test_bank *bank, const char *view, const bsk_query *query) {
    static char text[4096];
    bsk_view_rows *page;
    assert_ok(bsk_read_view(bank->app, view, query, PATIENCE_MS, &page));
    size_t size = 0;
    text[0] = 0;
    for (size_t i = 0; i < page->count && size < sizeof text; i++)
        size += (size_t)snprintf(text + size, sizeof text - size, "%s%s=%s", i ? " " : "",
                                 (const char *)page->rows[i].key.data,
                                 (const char *)page->rows[i].value.data);
    bsk_release(page);
    return text;
}

/* Asking is work, which moves the seeded scheduler's clock on only by microseconds. */
static bool poll_again(world *w, world_deadline deadline) {
    world_pass(w, w->sim ? 10 : 1);
    return world_advance(w, deadline);
}

void bank_await_rows(source_line at, test_bank *bank, const char *view, const char *rows) {
    world_deadline deadline = world_deadline_from_now(bank->w);
    for (const char *found; strcmp(found = rows_of(bank, view, NULL), rows) != 0;)
        if (!poll_again(bank->w, deadline))
            fail_at(at, "%s has \"%s\", not \"%s\"", view, found, rows);
}

bsk_projection_status status_of(test_bank *bank, const char *projector, uint32_t partition) {
    bsk_projection_status status = {.size = sizeof status};
    assert_ok(bsk_projection_get_status(bank->app, projector, partition, PATIENCE_MS, &status));
    return status;
}

void await_caught_up(test_bank *bank, const char *projector) {
    world_deadline deadline = world_deadline_from_now(bank->w);
    for (uint32_t partition = 0, count = 1; partition < count;) {
        bsk_projection_status status = status_of(bank, projector, partition);
        count = status.partitions;
        if (!status.lag && !status.rebuilding) partition++;
        else if (!poll_again(bank->w, deadline))
            fail_at(HERE, "%s is still behind: %s", projector, status.error_text);
    }
}

bsk_projection_status await_stuck(test_bank *bank, const char *projector) {
    for (world_deadline deadline = world_deadline_from_now(bank->w);;) {
        bsk_projection_status status = status_of(bank, projector, 0);
        if (status.error) return status;
        if (!poll_again(bank->w, deadline)) fail_at(HERE, "%s never got stuck", projector);
    }
}

typedef struct {
    bsk_app *app;
    pending *sent;
} sender_state;
static BSK_MESSAGE(sender_state);

static bsk_err on_receipt(bsk_ctx *ctx, sender_state *self, const bsk_receipt *receipt) {
    self->sent->receipt = *receipt;
    self->sent->done = true;
    return bsk_stop(ctx, bsk_self(ctx));
}

static bsk_err on_error(bsk_ctx *ctx, sender_state *self, const bsk_error *error) {
    bsk_receipt receipt = {.refusal = error->code};
    snprintf(receipt.text, sizeof receipt.text, "%s", error->text);
    return on_receipt(ctx, self, &receipt);
}

static bsk_err on_started(bsk_ctx *ctx, sender_state *self, const bsk_started *started) {
    (void)started;
    const pending *sent = self->sent;
    bsk_err err = bsk_request_command(
        ctx, self->app, "account", sent->id, BSK_MSG(transfer, &sent->command),
        COMMAND_WITH(.id = sent->command_id), sent->timeout_ms ? sent->timeout_ms : PATIENCE_MS, 1);
    return err ? on_error(ctx, self, &(bsk_error){.code = err}) : BSK_OK;
}
BSK_ACTOR(bank_sender, sender_state, (bsk_started, on_started), (bsk_receipt, on_receipt),
          (bsk_error, on_error));

void bank_send(test_bank *bank, pending *sent) {
    sent->done = false;
    assert_ok(bsk_spawn(bank->b->rt, BSK_STATE(bank_sender, &(sender_state){bank->app, sent}),
                        BSK_NO_MSG, NULL, NULL));
}

void bank_await(test_bank *bank, pending *commands, size_t count) {
    for (size_t i = 0; i < count; i++) WAIT_UNTIL(bank->w, commands[i].done);
}

typedef struct {
    test_bank *bank;
    pending *commands;
    size_t count;
    store_fault fate;
    int writes;
    uint32_t events;
} command_group;

static store_fault gather(void *user, const bsk_write *write) {
    command_group *group = user;
    if (!write_touches(write, BSK_OP_APPEND, "stream:@bank.0")) return STORE_WORKS;
    if (++group->writes == 1) {
        for (size_t i = 0; i < group->count; i++) {
            bank_send(group->bank, &group->commands[i]);
            world_pass(group->bank->w, 1);
        }
    }
    if (group->writes != 2) return STORE_WORKS;
    for (size_t i = 0; i < write->op_count; i++) group->events += write->ops[i].record.count;
    return group->fate;
}

uint32_t bank_send_together(test_bank *bank, pending *commands, size_t count, store_fault fate) {
    command_group group = {.bank = bank, .commands = commands, .count = count, .fate = fate};
    memory_store_judge(bank->store, gather, &group);
    deposit(bank, "pilot", 1);
    bank_await(bank, commands, count);
    memory_store_judge(bank->store, NULL, NULL);
    return group.events;
}

static void count_entity(void *user, const bsk_actor_info *actor) {
    *(size_t *)user += strcmp(actor->type, "bsk_entity") == 0;
}

size_t loaded_entities(test_bank *bank) {
    size_t count = 0;
    bsk_list_actors(bank->b->server->rt, count_entity, &count);
    return count;
}

static bool count_row(void *user, bsk_bytes key, bsk_bytes value) {
    (void)key, (void)value;
    ++*(size_t *)user;
    return true;
}

size_t stored_rows(test_bank *bank, const char *table) {
    size_t count = 0;
    assert_ok(bank->store->scan(bank->store, bsk_text(table), bsk_text(""), count_row, &count));
    return count;
}
