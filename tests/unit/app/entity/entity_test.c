/* Commands and reads, from this process and from another node. */

#include "support/bank.h"
#include "support/trees.h"

#include <busker/busker.h>

static void an_entity_is_the_fold_of_its_events(void **state) {
    test_bank *bank = bank_open(*state, .partitions = 4);
    expect_balance(bank, "ada", 0, 0);
    assert_int_equal(deposit(bank, "ada", 50).version, 1);
    assert_int_equal(deposit(bank, "ada/日本", 7).version, 1);
    bsk_receipt receipt;
    assert_ok(try_transfer(bank, "ada", (transfer){-10, 2}, NULL, &receipt));
    assert_int_equal(receipt.version, 4);
    assert_int_equal(deposit(bank, "ada", 0).version, 4);
    assert_err(try_transfer(bank, "ada", (transfer){-21, 0}, NULL, &receipt), BSK_EFAILED);
    assert_string_equal(bsk_detail(), OVERDRAFT);
    assert_string_equal(receipt.text, OVERDRAFT);
    assert_int_equal(receipt.version, 4);
    bank_restart(bank);
    expect_balance(bank, "ada", 20, 4);
    expect_balance(bank, "ada/日本", 7, 1);
}

static void a_stale_base_is_a_conflict(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_receipt receipt;
    const bsk_command_options *on_nothing = COMMAND_WITH(.has_base = true, .base = 0);
    assert_ok(try_transfer(bank, "ada", (transfer){5, 0}, on_nothing, NULL));
    assert_err(try_transfer(bank, "ada", (transfer){5, 0}, on_nothing, &receipt), BSK_ECONFLICT);
    assert_string_equal(receipt.text, "account/ada is at version 1, not 0");
    assert_int_equal(receipt.version, 1);
    assert_err(try_transfer(bank, "ada", (transfer){-99, 0}, on_nothing, NULL), BSK_ECONFLICT);
    assert_ok(try_transfer(bank, "ada", (transfer){5, 0}, COMMAND_WITH(.has_base = true, .base = 1),
                           NULL));
    expect_balance(bank, "ada", 10, 2);
}

static void a_command_with_an_id_is_applied_once(void **state) {
    test_bank *bank = plain_bank(*state);
    const bsk_command_options *once = COMMAND_WITH(.id = "x", .has_base = true, .base = 1);
    bsk_receipt first, again;
    assert_err(try_transfer(bank, "ada", (transfer){-10, 0}, once, NULL), BSK_ECONFLICT);
    deposit(bank, "ada", 10);
    assert_ok(try_transfer(bank, "ada", (transfer){-10, 0}, once, &first));
    assert_false(first.duplicate);
    deposit(bank, "ada", 1);
    for (int restarts = 0; restarts < 2; restarts++) {
        /* By now both its base and its amount would be refused. */
        assert_ok(try_transfer(bank, "ada", (transfer){-10, 0}, once, &again));
        assert_true(again.duplicate);
        assert_int_equal(again.version, 2);
        assert_int_equal(again.position.offset, first.position.offset);
        bank_restart(bank);
    }
    expect_balance(bank, "ada", 1, 3);
    assert_ok(try_transfer(bank, "bob", (transfer){3, 0}, COMMAND_WITH(.id = "x"), &again));
    assert_false(again.duplicate);
}

static void the_past_reads_as_it_was(void **state) {
    enum { VERSIONS = 140 }; /* across two index rows, and several snapshots */
    test_bank *bank = bank_open(*state, .snapshot_every = 50);
    bsk_entity_state early, late;
    assert_ok(try_transfer(bank, "ada", (transfer){1, 59}, NULL, NULL));
    assert_ok(try_read(bank, "ada", NULL, &early, NULL));
    deposit(bank, "bob", 9);
    world_pass(bank->w, 2);
    assert_ok(try_transfer(bank, "ada", (transfer){1, VERSIONS - 61}, NULL, NULL));
    assert_ok(try_read(bank, "ada", NULL, &late, NULL));
    bank_restart(bank);
    for (int version = 0; version <= VERSIONS; version++)
        expect_past(bank, "ada", AT_VERSION(version), version, version);
    expect_past(bank, "ada", AS_OF(.time_ns = early.time_ns - 1), 0, 0);
    expect_past(bank, "ada", AS_OF(.time_ns = early.time_ns), 60, 60);
    expect_past(bank, "ada", AS_OF(.time_ns = late.time_ns - 1), 60, 60);
    expect_past(bank, "ada", AS_OF(.time_ns = late.time_ns), VERSIONS, VERSIONS);
    expect_past(bank, "ada", AS_OF(.has_version = true, .version = 99, .time_ns = early.time_ns),
                60, 60);
    assert_err(try_read(bank, "ada", AT_VERSION(VERSIONS + 1), NULL, NULL), BSK_ENOTFOUND);
    assert_err(try_read(bank, "ada", AT_VERSION(UINT64_MAX), NULL, NULL), BSK_ENOTFOUND);
}

#define HISTORY_WITH(...) BSK_OPTIONS(bsk_history_options, __VA_ARGS__)

static bsk_history *history_of(test_bank *bank, const bsk_history_options *options) {
    bsk_history *page;
    assert_ok(bsk_read_history(bank->app, "account", "ada", options, PATIENCE_MS, &page));
    return page;
}

static void a_history_comes_in_pages(void **state) {
    test_bank *bank = plain_bank(*state);
    for (int n = 1; n <= 70; n++) {
        deposit(bank, "ada", n);
        if (n % 2) deposit(bank, "bob", 1);
    }
    for (uint64_t after = 0; after < 70;) {
        bsk_history *page =
            history_of(bank, HISTORY_WITH(.after = after, .limit = 30, .types = BSK_TYPES(moved)));
        assert_int_equal(page->version, 70);
        assert_int_equal(page->count, after < 60 ? 30 : 10);
        for (size_t i = 0; i < page->count; i++) {
            const bsk_event *event = page->events[i];
            assert_int_equal(event->version, ++after);
            assert_int_equal(cents_of(event), after);
            assert_int_equal(event->offset, after - 1 + after / 2);
            assert_string_equal(event->entity_type, "account");
            assert_text_equal(event->key, "ada");
            assert_text_equal(event->type, "moved");
        }
        bsk_release(page);
    }
}

static void a_history_can_wait_for_the_next_event(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 1);
    bsk_history *page = history_of(bank, HISTORY_WITH(.after = 1, .wait_ms = 5));
    assert_int_equal(page->count, 0);
    bsk_release(page);
    pending commands[] = {{.id = "bob", .command.cents = 1}, {.id = "ada", .command.cents = 2}};
    bank_send(bank, &commands[0]);
    bank_send(bank, &commands[1]);
    page = history_of(bank, HISTORY_WITH(.after = 1, .wait_ms = NEVER_MS));
    bank_await(bank, commands, 2);
    assert_int_equal(page->count, 1);
    assert_null(page->events[0]->msg.type);
    assert_bytes_equal(page->events[0]->payload, ((bsk_bytes){&(moved){2}, sizeof(moved)}));
    bsk_release(page);
}

/* It makes each kind of request in turn. */
typedef struct {
    bsk_app *app;
    bsk_err blocking, missing;
    int64_t cents, events, row;
    atomic_bool done;
} findings;

typedef struct {
    findings *found;
} visitor;
static BSK_MESSAGE(visitor);

static bsk_err on_started(bsk_ctx *ctx, visitor *self, const bsk_started *started) {
    (void)started;
    bsk_app *app = self->found->app;
    bsk_msg command = BSK_MSG(transfer, &(transfer){4, 1});
    self->found->blocking = bsk_command(app, "account", "ada", command, NULL, 1000, NULL);
    return bsk_request_command(ctx, app, "account", "ada", command, NULL, PATIENCE_MS, 1);
}

static bsk_err on_receipt(bsk_ctx *ctx, visitor *self, const bsk_receipt *receipt) {
    return bsk_request_view(ctx, self->found->app, "sums", QUERY_WITH(.after = &receipt->position),
                            PATIENCE_MS, 2);
}

static bsk_err on_rows(bsk_ctx *ctx, visitor *self, const bsk_view_rows *page) {
    self->found->row = page->count ? page->rows[0].number : 0;
    return bsk_request_entity(ctx, self->found->app, "account", "ada", BSK_TYPE(balance), NULL,
                              PATIENCE_MS, 3);
}

static bsk_err on_state(bsk_ctx *ctx, visitor *self, const bsk_entity_state *entity) {
    self->found->cents = ((const balance *)entity->state.value)->cents;
    return bsk_request_history(ctx, self->found->app, "account", "ada", NULL, PATIENCE_MS, 4);
}

static bsk_err on_history(bsk_ctx *ctx, visitor *self, const bsk_history *page) {
    self->found->events = (int64_t)page->count;
    return bsk_request_view(ctx, self->found->app, "nothing", NULL, PATIENCE_MS, 5);
}

static bsk_err on_error(bsk_ctx *ctx, visitor *self, const bsk_error *error) {
    self->found->missing = bsk_tag(ctx) == 5 ? error->code : BSK_OK;
    self->found->done = true;
    return BSK_OK;
}
BSK_ACTOR(customer, visitor, (bsk_started, on_started), (bsk_receipt, on_receipt),
          (bsk_view_rows, on_rows), (bsk_entity_state, on_state), (bsk_history, on_history),
          (bsk_error, on_error));

static void an_actor_can_do_what_a_thread_can(void **state) {
    test_bank *bank = bank_open(*state, .views = VIEWS(BALANCES("sums")));
    findings *found = world_alloc(bank->w, sizeof *found, NULL);
    found->app = bank->app;
    assert_ok(
        bsk_spawn(bank->b->rt, BSK_STATE(customer, &(visitor){found}), BSK_NO_MSG, NULL, NULL));
    WAIT_UNTIL(bank->w, found->done);
    assert_err(found->blocking, BSK_EBLOCKING);
    assert_err(found->missing, BSK_ENOTFOUND);
    assert_int_equal(found->row, 8);
    assert_int_equal(found->cents, 8);
    assert_int_equal(found->events, 2);
}

static void a_partitions_log_is_a_stream_that_takes_nothing(void **state) {
    test_bank *bank = plain_bank(*state);
    deposit(bank, "ada", 1);
    bsk_consumer *in = open_consumer(bank->b, "stream:@bank.0", NULL);
    assert_ok(try_transfer(bank, "ada", (transfer){2, 0}, COMMAND_WITH(.id = "c-1"), NULL));
    bsk_delivery *got;
    for (int offset = 0; offset < 2; offset++) assert_ok(bsk_next(in, PATIENCE_MS, &got));
    assert_int_equal(bsk_offset(got), 1);
    assert_text_equal(bsk_key(got), "ada");
    assert_text_equal(bsk_type_name(got), "moved");
    static const char *const headers[][2] = {
        {"entity", "account"}, {"version", "2"}, {"command", "c-1"}};
    bsk_header header;
    for (size_t i = 0, cursor = 0; i < COUNT_OF(headers); i++) {
        assert_true(bsk_next_header(got, &cursor, &header));
        assert_text_equal(header.name, headers[i][0]);
        assert_text_equal(header.value, headers[i][1]);
    }
    assert_err(bsk_producer_open(bank->b->bus, "stream:@bank.0", NULL, PATIENCE_MS,
                                 &(bsk_producer *){NULL}),
               BSK_EDENIED);
    assert_err(bsk_retain(bank->b->bus, "stream:@bank.0", BSK_OPTIONS(bsk_retention, .bytes = 1),
                          PATIENCE_MS),
               BSK_EDENIED);
    assert_int_equal(deposit(bank, "ada", 1).position.offset, 3);
}

static void a_partitions_log_refuses_a_trim_and_a_removal(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_bus *bus = bank->b->bus;
    const char *log = "stream:@bank.0";
    const bsk_repair_options *all = BSK_OPTIONS(bsk_repair_options, .to = BSK_FROM_END);
    deposit(bank, "ada", 1);
    for (int readers = 0; readers < 2; readers++) {
        assert_err(bsk_trim(bus, log, all, PATIENCE_MS, NULL), BSK_EDENIED);
        assert_contains(bsk_detail(), "a partition's log");
        assert_err(bsk_remove(bus, log, NULL, PATIENCE_MS, NULL), BSK_EDENIED);
        assert_contains(bsk_detail(), "a partition's log");
        assert_err(bsk_pause(bus, log, NULL, PATIENCE_MS, NULL), BSK_ENOTFOUND);
        assert_contains(bsk_detail(), "it has no groups");
        bsk_delivery *first;
        assert_ok(bsk_next(open_consumer(bank->b, log, NULL), PATIENCE_MS, &first));
        assert_int_equal(bsk_offset(first), 0);
    }
}

static void a_request_that_makes_no_sense_is_refused(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_app *app = bank->app;
    bsk_msg fine = BSK_MSG(transfer, &(transfer){1, 0});
    char longest[257] = "";
    memset(longest, 'x', 256);
    assert_err(bsk_command(app, "acc", "ada", fine, NULL, PATIENCE_MS, NULL), BSK_ENOTFOUND);
    assert_string_equal(bsk_detail(), "bank has no entity type 'acc'");
    assert_err(bsk_command(app, "account/a", "da", fine, NULL, PATIENCE_MS, NULL), BSK_EINVAL);
    assert_err(
        bsk_command(app, "account", "ada", BSK_MSG(moved, &(moved){1}), NULL, PATIENCE_MS, NULL),
        BSK_EBADMSG);
    assert_string_equal(bsk_detail(), "account takes no command moved");
    assert_err(bsk_command(app, "account", "ada", BSK_NO_MSG, NULL, PATIENCE_MS, NULL), BSK_EINVAL);
    const char *const bad_names[] = {"", "a\nb", "\xff", longest};
    for (size_t i = 0; i < COUNT_OF(bad_names); i++) {
        assert_err(try_transfer(bank, bad_names[i], (transfer){1, 0}, NULL, NULL), BSK_EINVAL);
        assert_err(
            try_transfer(bank, "a", (transfer){1, 0}, COMMAND_WITH(.id = bad_names[i]), NULL),
            BSK_EINVAL);
    }
    longest[255] = 0;
    assert_ok(try_transfer(bank, longest, (transfer){1, 0}, COMMAND_WITH(.id = longest), NULL));
    assert_err(bsk_read_entity(app, "account", "ada", BSK_TYPE(moved), NULL, PATIENCE_MS,
                               &(bsk_entity_state *){NULL}),
               BSK_EBADMSG);
    assert_contains(bsk_detail(), "another type, balance");
}

static void a_request_past_a_limit_is_refused_whole(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_payload_bytes = 1000));
    test_bank *bank = bank_open_on(b, BSK_OPTIONS(bsk_schema, .views = VIEWS(BALANCES("sums"))));
    assert_refusal(try_transfer(bank, "ada", (transfer){1, 999}, NULL, NULL), BSK_ETOOBIG,
                   "a command's events are past the limit of 1000 bytes");
    assert_int_equal(deposit(bank, "ada", 1).version, 1);
    bsk_bytes key = noise(b->w, 1025);
    const bsk_query *queries[] = {QUERY_WITH(.key = key), QUERY_WITH(.from = key)};
    for (size_t i = 0; i < COUNT_OF(queries); i++)
        assert_refusal(
            bsk_read_view(bank->app, "sums", queries[i], PATIENCE_MS, &(bsk_view_rows *){0}),
            BSK_ETOOBIG, "a row's key is at most 1 KiB");
    const bsk_type *types[26] = {0};
    for (size_t i = 0; i < 25; i++) types[i] = BSK_TYPE(moved);
    assert_refusal(bsk_read_history(bank->app, "account", "ada", HISTORY_WITH(.types = types),
                                    PATIENCE_MS, &(bsk_history *){0}),
                   BSK_EINVAL, "over 24 types");
}

/* The account of an earlier version of the program, whose events were in whole dollars. */
typedef struct {
    int32_t dollars;
} paid, paid_dimes;
BSK_FLAT_MESSAGE(paid);
BSK_FLAT_MESSAGE(paid_dimes);

static bsk_err decide_to_pay(bsk_decision *out, const balance *state, const transfer *command) {
    (void)state;
    return bsk_emit_event(out, BSK_MSG(paid, &(paid){(int32_t)command->cents / 100}));
}

static bsk_err apply_paid(const bsk_event *event, balance *state, const paid *msg) {
    (void)event;
    state->cents += (int64_t)msg->dollars * 100;
    return BSK_OK;
}
BSK_ENTITY(old_account, balance, (transfer, decide_to_pay), (paid, apply_paid));

static bsk_err to_dimes(const void *old, bsk_conversion *out) {
    return bsk_convert_to(out,
                          BSK_MSG(paid_dimes, &(paid_dimes){((const paid *)old)->dollars * 10}));
}

static bsk_err to_cents(const void *old, bsk_conversion *out) {
    return bsk_convert_to(
        out, BSK_MSG(moved, &(moved){(int64_t)((const paid_dimes *)old)->dollars * 10}));
}

static test_bank *bank_with_an_old_event(world *w) {
    static bsk_entity_type as_it_was;
    as_it_was = *BSK_ENTITY_TYPE(old_account);
    as_it_was.name = "account";
    test_bank *bank = bank_open(w, .entities = BSK_LIST(bsk_entity_type, &as_it_was));
    deposit(bank, "ada", 300);
    return bank;
}

static void old_events_are_converted_as_they_are_read(void **state) {
    test_bank *bank = bank_with_an_old_event(*state);
    bank->schema.entities = BSK_ENTITIES(account);
    bank_restart(bank);
    assert_err(try_read(bank, "ada", NULL, NULL, NULL), BSK_EFAILED);
    assert_contains(bsk_detail(), "no rule or converter for paid");

    const bsk_converter *dimes = BSK_OPTIONS(bsk_converter, BSK_TYPE(paid), to_dimes);
    bank->schema.converters =
        BSK_LIST(bsk_converter, dimes, BSK_OPTIONS(bsk_converter, BSK_TYPE(paid_dimes), to_dimes));
    bank_restart(bank);
    assert_err(try_read(bank, "ada", NULL, NULL, NULL), BSK_EFAILED);
    assert_contains(bsk_detail(), "the converters form a loop");

    bank->schema.converters =
        BSK_LIST(bsk_converter, dimes, BSK_OPTIONS(bsk_converter, BSK_TYPE(paid_dimes), to_cents));
    bank->schema.views = VIEWS(BALANCES("sums", .intake = INTAKE(.events = BSK_TYPES(moved))));
    bank_restart(bank);
    bsk_receipt receipt = deposit(bank, "ada", 5);
    expect_balance(bank, "ada", 305, 2);
    assert_string_equal(rows_of(bank, "sums", QUERY_WITH(.after = &receipt.position)), "ada=305");
    bsk_history *page = history_of(bank, NULL);
    assert_text_equal(page->events[0]->type, "paid");
    bsk_release(page);
}

static bsk_err to_nothing(const void *old, bsk_conversion *out) {
    (void)old, (void)out;
    return BSK_OK;
}

static bsk_err to_two_events(const void *old, bsk_conversion *out) {
    bsk_err err = to_cents(old, out);
    return err ? err : to_cents(old, out);
}

static void a_converter_must_give_exactly_one_event(void **state) {
    test_bank *bank = bank_with_an_old_event(*state);
    const struct {
        const bsk_converter *converter;
        const char *cause;
    } cases[] = {
        {BSK_OPTIONS(bsk_converter, BSK_TYPE(paid), to_nothing), "its converter gave no event"},
        {BSK_OPTIONS(bsk_converter, BSK_TYPE(paid), to_two_events), "gives exactly one event"},
    };
    bank->schema.entities = BSK_ENTITIES(account);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bank->schema.converters = BSK_LIST(bsk_converter, cases[i].converter);
        bank_restart(bank);
        assert_refusal(try_read(bank, "ada", NULL, NULL, NULL), BSK_EFAILED, cases[i].cause);
    }
}

/* A protobuf state that points into its event, and a decide that checks its own base. */
typedef Sample__Tree label;
static BSK_PROTO_MESSAGE(label, sample__tree);

static bsk_err decide_label(bsk_decision *out, const label *state, const label *command) {
    uint64_t base;
    if (bsk_take_base(out, &base) && base == 77) {
        bsk_report_version(out, 1);
        return bsk_fail(BSK_ETIMEOUT, "%s was %s at version %d", bsk_decision_id(out), state->label,
                        (int)bsk_decision_version(out));
    }
    bsk_emit_event(out, BSK_MSG(label, command));
    if (!*command->label) bsk_emit_event(out, BSK_MSG(moved, &(moved){1}));
    return BSK_OK;
}

static bsk_err apply_label(const bsk_event *event, label *state, const label *msg) {
    (void)event;
    state->label = msg->label;
    return BSK_OK;
}
BSK_ENTITY(tin, label, (label, decide_label), (label, apply_label));

static bsk_err relabel(test_bank *bank, const char *name, uint64_t base, bsk_receipt *out) {
    char text[32];
    label command = SAMPLE__TREE__INIT;
    command.label = memcpy(text, name, strlen(name) + 1);
    return bsk_command(bank->app, "tin", "t", BSK_MSG(label, &command),
                       COMMAND_WITH(.has_base = true, .base = base), PATIENCE_MS, out);
}

static void a_state_in_hand_never_changes(void **state) {
    test_bank *bank = bank_open(*state, .entities = BSK_ENTITIES(tin), .snapshot_every = 2);
    bsk_entity_state *held[3];
    const char *const names[] = {"beans", "peas", "soup"};
    for (int i = 0; i < 3; i++) {
        assert_ok(relabel(bank, names[i], 0, NULL));
        if (i == 2) bank_restart(bank);
        assert_ok(
            bsk_read_entity(bank->app, "tin", "t", BSK_TYPE(label), NULL, PATIENCE_MS, &held[i]));
    }
    bank_close_host(bank);
    for (int i = 0; i < 3; i++) {
        assert_string_equal(((const label *)held[i]->state.value)->label, names[i]);
        bsk_release(held[i]);
    }
}

static void a_decision_is_whole_and_its_refusal_is_certain(void **state) {
    test_bank *bank = bank_open(*state, .entities = BSK_ENTITIES(tin, account));
    bsk_receipt receipt;
    assert_ok(relabel(bank, "beans", 0, NULL));
    assert_ok(relabel(bank, "peas", 0, NULL));
    assert_err(relabel(bank, "", 0, NULL), BSK_EINVAL);
    assert_string_equal(bsk_detail(), "tin has no rule to apply a moved");
    assert_err(relabel(bank, "soup", 77, &receipt), BSK_EFAILED);
    assert_string_equal(receipt.text, "t was peas at version 2");
    assert_int_equal(receipt.version, 1);
    expect_balance(bank, "t", 0, 0);
}

static bsk_err do_nothing(void *user, const bsk_event *event, bsk_storages *from, bsk_intents *to) {
    (void)user, (void)event, (void)from, (void)to;
    return BSK_OK;
}

static bsk_err decide_nothing(bsk_decision *out, const balance *state, const bsk_none *command) {
    (void)out, (void)state, (void)command;
    return BSK_OK;
}
BSK_ENTITY(hermit, balance, (bsk_none, decide_nothing), (paid, apply_paid));

static void a_bad_schema_is_refused_with_its_cause(void **state) {
    test_bank *bank = bank_open(*state, .partitions = 2);
#define SCHEMA(...) BSK_OPTIONS(bsk_schema, __VA_ARGS__)
#define WITH_INTAKE(...) SCHEMA("x", .views = VIEWS(VIEW("v", .intake = INTAKE(__VA_ARGS__))))
    const bsk_projector *idle = PROJECTOR("p", do_nothing, .user = NULL);
    bsk_type namesake = *BSK_TYPE(moved);
    char long_name[66] = "";
    const struct {
        const bsk_schema *schema;
        const char *cause;
    } cases[] = {
        {NULL, "application's name"},
        {SCHEMA(.name = "a.b"), "application's name"},
        {SCHEMA("bank", .partitions = 3), "has 2 partitions in this store, not 3"},
        {SCHEMA("x", .partitions = 1025), "at most 1024 partitions"},
        {SCHEMA("x", .entities = BSK_ENTITIES(tin, tin)), "two entity types are named 'tin'"},
        {SCHEMA("x", .entities = BSK_ENTITIES(hermit)), "command type bsk_none has no codec"},
        {SCHEMA("x", .views = VIEWS(VIEW(.name = "records"))), "two storages"},
        {SCHEMA("x", .views = VIEWS(VIEW("v", .fold = BSK_SUM))), "needs an amount"},
        {SCHEMA("x", .views = VIEWS(VIEW("v", .projector = "p"))), "no projector 'p'"},
        {SCHEMA("x", .views = VIEWS(VIEW(.name = "v"), VIEW("w", .projector = "v"))),
         "no projector 'v'"},
        {SCHEMA("x", .projectors = PROJECTORS(idle, idle)), "two projectors"},
        {SCHEMA("x", .projectors = PROJECTORS(PROJECTOR(.name = "p"))), "no function"},
        {WITH_INTAKE(.stream = "queue:q"), "not a stream"},
        {WITH_INTAKE(.stream = "stream:s", .sync = true), "only an async projector"},
        {WITH_INTAKE(.events = BSK_TYPES(bsk_none)), "no codec"},
        {WITH_INTAKE(.events = BSK_LIST(bsk_type, BSK_TYPE(moved), &namesake)), "two event types"},
        {WITH_INTAKE(.effect_threads = 17), "effect_threads is at most 16"},
        {SCHEMA(.name = memset(long_name, 'n', 65)), "name is over 64 bytes"},
        {SCHEMA("x", .views = VIEWS(VIEW("v", .fold = BSK_SUM + 1))), "unknown fold"},
        {SCHEMA("x", .views = VIEWS(VIEW("v", .projector = "p", .key = key_all))),
         "both a projector and rules"},
        {SCHEMA("x", .storages = BSK_LIST(bsk_storage, BSK_OPTIONS(bsk_storage, .name = "s"))),
         "an apply function"},
        {SCHEMA("x", .converters = BSK_LIST(bsk_converter, BSK_OPTIONS(bsk_converter))),
         "a converter needs a type and a function"},
    };
    bsk_app *app;
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_err(bsk_app_open(bank->b->server->bus, cases[i].schema, &app), BSK_EINVAL);
        assert_contains(bsk_detail(), cases[i].cause);
        assert_null(app);
    }
    assert_err(bsk_app_open(bank->b->server->bus, &bank->schema, &app), BSK_EEXISTS);
    deposit(bank, "ada", 1);
}

static void an_application_needs_a_store(void **state) {
    world *w = *state;
    bsk_bus *bare;
    assert_ok(bsk_bus_open(w->rt, NULL, &bare));
    assert_refusal(bsk_app_open(bare, SCHEMA(.name = "x"), &(bsk_app *){0}), BSK_EINVAL,
                   "with a store");
    bsk_bus_close(bare);
}

static void an_application_is_found_by_its_name(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_app *same, *other;
    bsk_msg one = BSK_MSG(transfer, &(transfer){1, 0});
    assert_ok(bsk_app_connect(bank->b->bus, "bank", &same));
    assert_ok(bsk_app_connect(bank->b->bus, "shop", &other));
    assert_ok(bsk_command(same, "account", "ada", one, NULL, PATIENCE_MS, NULL));
    assert_int_not_equal(bsk_command(other, "account", "ada", one, NULL, 30, NULL), BSK_OK);
    bank_restart(bank);
    assert_ok(bsk_command(same, "account", "ada", one, NULL, PATIENCE_MS, NULL));
    bsk_app_close(same);
    bsk_app_close(other);
    expect_balance(bank, "ada", 2, 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_entity_is_the_fold_of_its_events),
        cmocka_unit_test(a_stale_base_is_a_conflict),
        cmocka_unit_test(a_command_with_an_id_is_applied_once),
        cmocka_unit_test(the_past_reads_as_it_was),
        cmocka_unit_test(a_history_comes_in_pages),
        cmocka_unit_test(a_history_can_wait_for_the_next_event),
        cmocka_unit_test(an_actor_can_do_what_a_thread_can),
        cmocka_unit_test(a_partitions_log_is_a_stream_that_takes_nothing),
        cmocka_unit_test(a_partitions_log_refuses_a_trim_and_a_removal),
        cmocka_unit_test(a_request_that_makes_no_sense_is_refused),
        cmocka_unit_test(a_request_past_a_limit_is_refused_whole),
        cmocka_unit_test(old_events_are_converted_as_they_are_read),
        cmocka_unit_test(a_converter_must_give_exactly_one_event),
        cmocka_unit_test(a_state_in_hand_never_changes),
        cmocka_unit_test(a_decision_is_whole_and_its_refusal_is_certain),
        cmocka_unit_test(a_bad_schema_is_refused_with_its_cause),
        cmocka_unit_test(an_application_needs_a_store),
        cmocka_unit_test(an_application_is_found_by_its_name),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
