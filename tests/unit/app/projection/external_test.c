/* External intents: a storage of the user's own, and the bus. */
#include "support/bank.h"

#include <stdio.h>

enum { CALLS_MAX = 64 };

/* It records each attempt. There is one partition, so they come one at a time. */
typedef struct {
    bsk_storage base;
    atomic_int refused_value, count;
    atomic_int first_projected; /* how often the projector has had the first event */
    struct {
        int value;
        char stable_key[80];
    } calls[CALLS_MAX];
} outside;

static outside *the_outside;

static bsk_err carry_out(const bsk_storage *self, const bsk_intent *intent) {
    (void)self;
    outside *world = the_outside;
    int value = *(const uint8_t *)intent->value.data;
    int at = world->count;
    if (at == CALLS_MAX) return bsk_fail(BSK_EFULL, "too many calls");
    world->calls[at].value = value;
    snprintf(world->calls[at].stable_key, sizeof world->calls[at].stable_key, "%s",
             intent->stable_key);
    world->count++;
    return value == world->refused_value ? bsk_fail(BSK_ENET, "the server is down") : BSK_OK;
}

static bsk_err look_up(const bsk_storage *self, bsk_bytes key, bsk_buf **value) {
    (void)self;
    return bsk_buf_new(NULL, key, value);
}

/* Two intents for each event: its amount, and ten more. */
static bsk_err send_out(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user;
    the_outside->first_projected += cents_of(event) == 1;
    bsk_bytes echo;
    bsk_get(state, "outside", event->key, &echo);
    for (int more = 0; more <= 10; more += 10)
        bsk_intend(to, BSK_CREATE, "outside", echo,
                   (bsk_bytes){&(char){(char)(cents_of(event) + more)}, 1});
    return bsk_intend_add(to, "sums", echo, cents_of(event));
}

static test_bank *open_sender(world *w) {
    static const bsk_backoff brisk = {.first_ms = 10};
    static const bsk_intake intake = {sizeof intake, .retry = &brisk};
    the_outside = world_alloc(w, sizeof *the_outside, NULL);
    the_outside->base = (bsk_storage){sizeof(bsk_storage), "outside", carry_out, NULL, look_up};
    return bank_open(w, .storages = BSK_LIST(bsk_storage, &the_outside->base),
                     .views = VIEWS(VIEW("sums", BSK_SUM, .projector = "p")),
                     .projectors = PROJECTORS(PROJECTOR("p", send_out, .intake = &intake)));
}

/* The values in order, less repeats; one key goes with one value, and the other way round. */
static void expect_carried_out(const char *wanted) {
    char found[4 * CALLS_MAX] = "";
    for (int i = 0, count = the_outside->count; i < count; i++) {
        bool repeats = false;
        for (int k = 0; k < i; k++) {
            bool same = the_outside->calls[k].value == the_outside->calls[i].value;
            assert_int_equal(
                strcmp(the_outside->calls[k].stable_key, the_outside->calls[i].stable_key) == 0,
                same);
            repeats |= same;
        }
        size_t size = strlen(found);
        if (!repeats)
            snprintf(found + size, sizeof found - size, "%s%d", i ? " " : "",
                     the_outside->calls[i].value);
    }
    assert_string_equal(found, wanted);
}

static void they_go_out_in_order_before_their_offset_is_stored(void **state) {
    test_bank *bank = open_sender(*state);
    the_outside->refused_value = 12;
    for (int cents = 1; cents <= 3; cents++) deposit(bank, "ada", cents);
    bsk_projection_status status = await_stuck(bank, "p");
    assert_string_equal(status.error_text, "the server is down");
    assert_int_equal(status.error_offset, 1);
    assert_in_range(status.offset, 0, 1);
    expect_carried_out("1 11 2 12");
    the_outside->refused_value = 0;
    await_rows(bank, "sums", "ada=6");
    expect_carried_out("1 11 2 12 3 13");
    assert_ok(status_of(bank, "p", 0).error);
}

static void a_lost_commit_repeats_them_under_the_same_keys_and_a_rebuild_does_not(void **state) {
    test_bank *bank = open_sender(*state);
    deposit(bank, "ada", 1);
    deposit(bank, "ada", 2);
    world_pass(bank->w, 10);
    memory_store_fail(bank->store, STORE_DOUBT_LOST, 0, 1);
    await_rows(bank, "sums", "ada=3");
    assert_int_equal(the_outside->count, 8);
    the_outside->first_projected = 0;
    for (int rebuilds = 0; rebuilds < 2; rebuilds++) /* the second interrupts the first */
        assert_ok(bsk_projection_rebuild(bank->app, "p", PATIENCE_MS));
    deposit(bank, "ada", 3);
    await_rows(bank, "sums", "ada=6");
    assert_true(the_outside->first_projected > 0);
    assert_int_equal(the_outside->count, 10);
    expect_carried_out("1 11 2 12 3 13");
}

static void a_skip_drops_only_what_that_event_has_yet_to_send(void **state) {
    test_bank *bank = open_sender(*state);
    the_outside->refused_value = 2;
    for (int cents = 1; cents <= 3; cents++) deposit(bank, "ada", cents);
    assert_ok(
        bsk_projection_skip(bank->app, "p", 0, await_stuck(bank, "p").error_offset, PATIENCE_MS));
    await_rows(bank, "sums", "ada=6");
    expect_carried_out("1 11 2 3 13");
    assert_int_equal(status_of(bank, "p", 0).skipped, 1);
}

enum { FORBIDDEN = 1 };

static bsk_err publish(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user, (void)state;
    char text[24];
    snprintf(text, sizeof text, "%d", (int)event->offset);
    return bsk_intend_publish(to, cents_of(event) == FORBIDDEN ? "stream:@bank.0" : "stream:out",
                              bsk_text(text), MESSAGE_WITH(.key = event->key, .type = "Told"));
}

static void a_projector_can_publish(void **state) {
    test_bank *bank =
        bank_open(*state, .projectors = PROJECTORS(PROJECTOR("p", publish, .user = NULL)));
    bsk_consumer *in = open_consumer(bank->b, "stream:out", NULL);
    assert_ok(try_transfer(bank, "ada", (transfer){5, 2999}, NULL, NULL));
    bsk_delivery *first = take(in, 0, 1);
    bsk_header header;
    assert_text_equal(bsk_key(first), "ada");
    assert_text_equal(bsk_type_name(first), "Told");
    assert_true(bsk_next_header(first, &(size_t){0}, &header));
    assert_text_equal(header.name, "busker-intent");
    ack_numbers(in, 1, 2999);
    await_caught_up(bank, "p");
    expect_no_message(bank->b, in);
}

static void a_refused_publish_is_blamed_on_its_own_event(void **state) {
    test_bank *bank =
        bank_open(*state, .projectors = PROJECTORS(PROJECTOR("p", publish, .user = NULL)));
    bsk_consumer *in = open_consumer(bank->b, "stream:out", NULL);
    deposit(bank, "ada", 5);
    deposit(bank, "ada", FORBIDDEN);
    deposit(bank, "ada", 5);
    assert_int_equal(await_stuck(bank, "p").error_offset, 1);
    world_pass(bank->w, 1);
    while (!bsk_next(in, 0, &(bsk_delivery *){NULL})) continue;
    world_pass(bank->w, 60000);
    expect_no_message(bank->b, in); /* its retries repeat no other */
    assert_ok(bsk_projection_skip(bank->app, "p", 0, 1, PATIENCE_MS));
    take(in, 2, 1);
    await_caught_up(bank, "p");
}

static bsk_err give_job(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user, (void)event, (void)state;
    return bsk_intend_publish(to, "queue:jobs", bsk_text("0"), NULL);
}

static void a_slow_ack_is_awaited_but_does_not_hold_up_a_close(void **state) {
    test_bank *bank =
        bank_open(*state, .projectors = PROJECTORS(PROJECTOR("p", give_job, .user = NULL)));
    bsk_consumer *in = open_consumer(bank->b, "queue:jobs", NULL);
    deposit(bank, "ada", 1);
    bsk_delivery *job = take(in, 0, 1);
    world_pass(bank->w, 250); /* it waits in steps of 100 ms */
    bsk_projection_status status = status_of(bank, "p", 0);
    assert_true(status.offset == 0 && !status.error);
    assert_ok(bsk_ack(job, NULL));
    await_caught_up(bank, "p");
    expect_no_message(bank->b, in);

    deposit(bank, "ada", 1);
    take(in, 0, 1);
    int64_t began_ms = bsk_now_ms(bank->w->rt);
    bank_restart(bank);
    assert_in_range(bsk_now_ms(bank->w->rt) - began_ms, 0, PATIENCE_MS); /* it would wait 30 s */
    ack_numbers(in, 0, 1);
    await_caught_up(bank, "p");
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(they_go_out_in_order_before_their_offset_is_stored),
        cmocka_unit_test(a_skip_drops_only_what_that_event_has_yet_to_send),
        cmocka_unit_test(a_projector_can_publish),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_lost_commit_repeats_them_under_the_same_keys_and_a_rebuild_does_not),
        cmocka_unit_test(a_refused_publish_is_blamed_on_its_own_event),
    };
    const struct CMUnitTest threaded[] = {
        cmocka_unit_test(a_slow_ack_is_awaited_but_does_not_hold_up_a_close),
    };
    return RUN_IN(THROUGH_HUB | IN_PROCESS, anywhere) + RUN_IN(THROUGH_HUB, simulated) +
           RUN_IN(IN_PROCESS, threaded);
}
