/* Programs that embed the library share out an application's partitions and actualizers. */
#include "cluster/cluster.h"
#include "support/cluster_world.h"

#include <busker/admin.h>
#include <stdio.h>

enum { ACCOUNTS = 24, PARTITIONS = 32 };

typedef struct {
    int64_t cents;
} money;
typedef money transfer, moved, balance;
BSK_FLAT_MESSAGE(transfer);
BSK_FLAT_MESSAGE(moved);
BSK_FLAT_MESSAGE(balance);

static bsk_err decide(bsk_decision *out, const balance *state, const transfer *command) {
    if (command->cents < -state->cents) return bsk_fail(BSK_EFAILED, "not enough money");
    return bsk_emit_event(out, BSK_MSG(moved, command));
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, balance, (transfer, decide), (moved, apply));

static bsk_bytes one_key(const bsk_event *event, char scratch[static 1024]) {
    (void)event;
    return bsk_text(strcpy(scratch, "all"));
}

static bsk_err open_bank(test_node *n, uint32_t partitions) {
    const bsk_view events = {sizeof events, "events", BSK_COUNT, .key = one_key};
    return bsk_app_open(n->bus.bus,
                        BSK_OPTIONS(bsk_schema, "bank", BSK_ENTITIES(account),
                                    .views = BSK_LIST(bsk_view, &events), .partitions = partitions),
                        &n->app);
}

/* Two hosts, and a node that only routes. */
static test_cluster *start_bank(world *w) {
    test_cluster *c = cluster_start(w, 3);
    assert_ok(open_bank(&c->nodes[0], PARTITIONS));
    assert_ok(open_bank(&c->nodes[1], PARTITIONS));
    assert_ok(bsk_app_connect(c->nodes[2].bus.bus, "bank", &c->nodes[2].app));
    return c;
}

typedef struct {
    char text[16];
} account_id;

static account_id account_number(int number) {
    account_id id;
    snprintf(id.text, sizeof id.text, "n%d", number);
    return id;
}

static bsk_err pay(test_node *n, int account, int64_t cents, const char *command_id) {
    return bsk_command(n->app, "account", account_number(account).text,
                       BSK_MSG(transfer, &(transfer){cents}),
                       BSK_OPTIONS(bsk_command_options, .id = command_id), PATIENCE_MS, NULL);
}

static void pay_all(test_node *n, int64_t cents, const char *command_id) {
    for (int i = 0; i < ACCOUNTS; i++) assert_ok(pay(n, i, cents, command_id));
}

static void expect_balances(test_node *n, int64_t cents) {
    for (int i = 0; i < ACCOUNTS; i++) {
        bsk_entity_state *got;
        assert_ok(bsk_read_entity(n->app, "account", account_number(i).text, BSK_TYPE(balance),
                                  NULL, PATIENCE_MS, &got));
        const balance *state = BSK_AS(balance, got->state);
        int64_t held = state ? state->cents : INT64_MIN;
        bsk_release(got);
        assert_int_equal(held, cents);
    }
}

static int64_t events_in_view(test_node *n) {
    bsk_view_rows *rows;
    assert_ok(bsk_read_view(n->app, "events", NULL, PATIENCE_MS, &rows));
    int64_t count = rows->count ? rows->rows[0].number : 0;
    bsk_release(rows);
    return count;
}

static void expect_events_in_view(test_node *n, int rounds) {
    world_pass(n->all->w, LEASE_MS);
    assert_int_equal(events_in_view(n), rounds * ACCOUNTS);
}

static void count_partition(void *counts, const bsk_channel_info *log) {
    if (log->kind == BSK_STREAM) ((size_t *)counts)[*log->owner - 'a']++;
}

static void hosts_share_the_partitions_and_any_node_takes_a_command(void **state) {
    test_cluster *c = start_bank(*state);
    for (int i = 0; i < 3; i++) pay_all(&c->nodes[i], 1, NULL);
    expect_balances(&c->nodes[2], 3);
    expect_events_in_view(&c->nodes[2], 3);
    size_t owned[3] = {0};
    assert_ok(bsk_survey(c->nodes[2].bus.bus,
                         BSK_OPTIONS(bsk_survey_options, .user = owned, .channel = count_partition),
                         PATIENCE_MS));
    assert_true(owned[0] && owned[1] && owned[0] + owned[1] == PARTITIONS && !owned[2]);
}

static void partitions_follow_hosts_that_come_and_go(void **state) {
    test_cluster *c = start_bank(*state);
    test_node *caller = &c->nodes[2];
    pay_all(caller, 1, NULL);
    assert_ok(open_bank(cluster_add_node(c), PARTITIONS));
    pay_all(caller, 1, NULL);
    int64_t began_ms = bsk_now_ms(c->w->rt);
    node_leave(&c->nodes[0]);
    pay_all(caller, 1, NULL);
    assert_in_range(bsk_now_ms(c->w->rt) - began_ms, 0, 1000);
    assert_null(log_find(&c->w->log, BSK_LOG_WARNING, ""));

    began_ms = bsk_now_ms(c->w->rt);
    node_isolate(&c->nodes[1]);
    pay_all(caller, 1, "once");
    assert_in_range(bsk_now_ms(c->w->rt) - began_ms, 0, LEASE_MS + 2000);
    node_heal(&c->nodes[1]);
    pay_all(&c->nodes[1], 1, "once");
    expect_balances(caller, 4);
    expect_events_in_view(caller, 4);
}

/* `usurper` takes every partition, and the other host is told nothing. */
static void usurp(test_cluster *c, test_node *usurper) {
    usurper->overlooks = id_of(&c->nodes[0]);
    world_pass(c->w, 3 * RENEWAL_MS);
}

static void a_deposed_host_neither_reads_nor_refuses_from_stale_state(void **state) {
    test_cluster *c = start_bank(*state);
    test_node *deposed = &c->nodes[0], *usurper = &c->nodes[1];
    usurp(c, usurper);
    expect_balances(deposed, 0);
    pay_all(usurper, 5, NULL);
    expect_balances(deposed, 5);
    pay_all(usurper, 5, NULL);
    pay_all(deposed, -10, NULL);
    node_heal(usurper);
    expect_events_in_view(deposed, 3);
}

static void a_view_catches_up_with_what_a_mistaken_host_stored(void **state) {
    test_cluster *c = start_bank(*state);
    test_node *usurper = &c->nodes[1];
    usurp(c, usurper);
    expect_balances(&c->nodes[0], 0);
    pay_all(usurper, 1, NULL);
    node_leave(usurper);
    expect_events_in_view(&c->nodes[0], 1);
}

static void hosts_that_each_point_at_the_other_end_a_request_in_time(void **state) {
    test_cluster *c = start_bank(*state);
    for (int i = 0; i < 2; i++) c->nodes[i].overlooks = id_of(&c->nodes[i]);
    world_pass(c->w, 3 * RENEWAL_MS);
    assert_err(pay(&c->nodes[2], 0, 1, NULL), BSK_EUNREACHABLE);
    assert_contains(bsk_detail(), "the nodes disagree");
    for (int i = 0; i < 2; i++) node_heal(&c->nodes[i]);
    expect_balances(&c->nodes[2], 0);
}

static void a_router_without_its_lease_does_not_say_that_nobody_hosts(void **state) {
    test_cluster *c = start_bank(*state);
    test_node *router = &c->nodes[2];
    router->cut_off = true;
    world_pass(c->w, LEASE_MS + 1);
    assert_refusal(pay(router, 0, 1, NULL), BSK_EUNREACHABLE, BSK_OUT_OF_TOUCH);
    node_heal(router);
    expect_balances(router, 0);
}

/* The only host, whose store hangs from now on for that long. It has loaded account 0. */
static test_node *start_hung_host(world *w, int64_t hang_ms) {
    test_node *host = &cluster_start(w, 1)->nodes[0];
    assert_ok(open_bank(host, 1));
    assert_ok(pay(host, 0, 1, NULL));
    world_pass(w, LEASE_MS);
    host->hung_ms = bsk_now_ms(w->rt) + hang_ms;
    return host;
}

/* That refusal is what sends a client with several URLs to the next one. */
static void a_host_that_hangs_past_its_lease_turns_away_what_can_be_repeated(void **state) {
    enum { LOADED, UNLOADED };
    for (int account = LOADED; account <= UNLOADED; account++) {
        test_node *host = start_hung_host(*state, 2 * PATIENCE_MS);
        assert_refusal(pay(host, account, 1, "once"),
                       account == LOADED ? BSK_EUNKNOWN : BSK_EUNREACHABLE, BSK_OUT_OF_TOUCH);
        world_renew(*state);
        host = start_hung_host(*state, 2 * PATIENCE_MS);
        assert_refusal(bsk_read_entity(host->app, "account", account_number(account).text,
                                       BSK_TYPE(balance), NULL, PATIENCE_MS,
                                       &(bsk_entity_state *){NULL}),
                       BSK_EUNREACHABLE, BSK_OUT_OF_TOUCH);
        world_renew(*state);
    }
}

static void a_command_with_no_id_waits_for_its_write_past_the_lease(void **state) {
    test_node *host = start_hung_host(*state, 2 * LEASE_MS);
    assert_ok(pay(host, 0, 1, NULL));
}

static void count_answer(void *counts, const bsk_projection_info *projection) {
    const bsk_projection_status *status = projection->status;
    assert_int_equal(status->partitions, PARTITIONS);
    assert_int_equal(projection->answered, !status->error && !*status->error_text);
    ((int *)counts)[projection->answered]++;
}

static void a_listing_goes_on_past_partitions_that_do_not_answer(void **state) {
    test_cluster *c = start_bank(*state);
    test_node *asked = &c->nodes[0];
    pay_all(asked, 1, NULL);
    assert_ok(bsk_hub_cut(c->w->hub, id_of(asked), id_of(&c->nodes[1])));
    int counts[2] = {0};
    assert_ok(bsk_list_projections(asked->bus.bus, "bank", PATIENCE_MS, count_answer, counts));
    assert_true(counts[false] && counts[true] && counts[false] + counts[true] == PARTITIONS);
    node_heal(asked);
}

static void a_host_with_another_partition_count_is_refused(void **state) {
    test_cluster *c = start_bank(*state);
    assert_err(open_bank(cluster_add_node(c), 3), BSK_EINVAL);
    assert_contains(bsk_detail(), "has 32 partitions");
    pay_all(&c->nodes[2], 1, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hosts_share_the_partitions_and_any_node_takes_a_command),
        cmocka_unit_test(partitions_follow_hosts_that_come_and_go),
        cmocka_unit_test(a_deposed_host_neither_reads_nor_refuses_from_stale_state),
        cmocka_unit_test(a_view_catches_up_with_what_a_mistaken_host_stored),
        cmocka_unit_test(hosts_that_each_point_at_the_other_end_a_request_in_time),
        cmocka_unit_test(a_router_without_its_lease_does_not_say_that_nobody_hosts),
        cmocka_unit_test(a_host_that_hangs_past_its_lease_turns_away_what_can_be_repeated),
        cmocka_unit_test(a_command_with_no_id_waits_for_its_write_past_the_lease),
        cmocka_unit_test(a_listing_goes_on_past_partitions_that_do_not_answer),
        cmocka_unit_test(a_host_with_another_partition_count_is_refused),
    };
    return RUN_ON_SIM(tests);
}
