/* What only the PostgreSQL engine does. tests/fault has its takeovers and outages. */
#include "support/captured_log.h"
#include "support/check.h"
#include "support/heap.h"
#include "support/postgres_server.h"
#include "support/store_ops.h"
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define L B("log")
#define T B("table")
#define SQL(...) postgres_sql(&server, "set client_min_messages = error;" __VA_ARGS__)

static postgres_server server;
static bsk_store *store;
static captured_log logged;

static bsk_err reopen(const char *url) {
    bsk_store_close(store);
    return bsk_postgres_open(url, BSK_OPTIONS(bsk_postgres_options, .logger = log_capture(&logged)),
                             &store);
}

static int set_up(void **unused) {
    (void)unused;
    memset(&logged, 0, sizeof logged);
    assert_ok(reopen(server.url));
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    bsk_store_close(store);
    store = NULL;
    SQL("drop schema if exists busker cascade");
    return 0;
}

static void before_each_append(const char *code) {
    SQL("create function busker.hook() returns trigger language plpgsql as"
        " $$ begin %s; return new; end $$;"
        "create trigger hook before insert on busker.records for each row"
        " execute function busker.hook()",
        code);
}

static void a_newer_format_and_a_strangers_schema_are_refused(void **unused) {
    (void)unused;
    SQL("update busker.busker_format set version = 3");
    assert_err(reopen(server.url), BSK_EVERSION);
    assert_contains(bsk_detail(), "schema busker: it has format 3");
    SQL("drop schema busker cascade; create schema busker; create table busker.orders ()");
    assert_err(reopen(server.url), BSK_EDAMAGED);
    assert_string_equal(SQL("select count(*) from pg_tables where schemaname = 'busker'"), "1");
}

static void bad_options_are_refused_by_name(void **unused) {
    (void)unused;
    const struct {
        const bsk_postgres_options *options;
        const char *cause;
    } cases[] = {
        {BSK_OPTIONS(bsk_postgres_options, .schema = ""), "a schema's name needs 1 to"},
        {BSK_OPTIONS(bsk_postgres_options, .timeout_ms = -1), "cannot be negative"},
        {BSK_OPTIONS(bsk_postgres_options, .readers = 257), "256 readers at most"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refusal(bsk_postgres_open(server.url, cases[i].options, &(bsk_store *){0}),
                       BSK_EINVAL, cases[i].cause);
}

static void a_commit_that_the_database_warns_of_is_in_doubt(void **unused) {
    (void)unused;
    SQL("create function busker.hook() returns trigger language plpgsql as"
        " $$ begin raise warning 'canceling the wait for a standby'; return new; end $$;"
        "create constraint trigger hook after insert on busker.records initially deferred"
        " for each row execute function busker.hook()");
    assert_refusal(commit_ops(store, APPEND(L, 0, 1, 0, B("a"))), BSK_EUNKNOWN,
                   "the database warned of it");
}

static void a_role_needs_only_a_schema_of_its_own(void **unused) {
    (void)unused;
    char url[128];
    snprintf(url, sizeof url, "postgresql://app:secret@127.0.0.1:%d/postgres", server.port);
    assert_err(reopen(url), BSK_EDENIED);
    SQL("create role app login password 'secret'");
    assert_err(reopen(url), BSK_EDENIED);
    SQL("drop schema busker cascade");
    assert_err(reopen(url), BSK_EDENIED);
    SQL("create schema busker");
    assert_err(reopen(url), BSK_EDENIED);
    SQL("grant usage, create on schema busker to app");
    assert_ok(reopen(url));
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("a")), PUT(T, B("k"), B("v"))));
}

static void commits_are_synchronous_whatever_the_user_asks_and_notices_are_logged(void **unused) {
    (void)unused;
    before_each_append("raise notice 'at %: %', new.finish, current_setting('synchronous_commit')");
    const char *asked[] = {"off", "local", "remote_write", "remote_apply"};
    for (uint64_t i = 0; i < COUNT_OF(asked); i++) {
        char text[256];
        snprintf(text, sizeof text, "%s?options=--synchronous_commit%%3D%s", server.url, asked[i]);
        assert_ok(reopen(text));
        assert_ok(commit_ops(store, APPEND(L, i, 1, 0, B("a"))));
        snprintf(text, sizeof text, "at %d: %s", (int)i + 1, i < 3 ? "on" : "remote_apply");
        assert_int_equal(log_count(&logged, text), 1);
    }
    assert_non_null(log_find(&logged, BSK_LOG_WARNING, "fsync off"));
}

static bool ignore_member(void *user, uint64_t node, bsk_bytes card) {
    (void)user, (void)node, (void)card;
    return true;
}

static void a_commit_is_synchronous_even_if_its_session_was_changed(void **unused) {
    (void)unused;
    before_each_append("raise notice 'is %', current_setting('synchronous_commit');"
                       "set synchronous_commit = off");
    for (uint64_t n = 0; n < 2; n++) assert_ok(commit_ops(store, APPEND(L, n, 1, 0, B("a"))));
    assert_int_equal(log_count(&logged, "is on"), 2);
}

static void a_renewal_leaves_its_session_synchronous(void **unused) {
    (void)unused;
    assert_ok(store->attend(store, 1, B(""), 60000, ignore_member, NULL));
    SQL("drop function busker.node_attend;"
        "create function busker.node_attend(bigint, bytea, bigint, bigint)"
        " returns setof busker.members language plpgsql as"
        " $$ begin raise notice 'is %%', current_setting('synchronous_commit'); end $$");
    assert_ok(store->attend(store, 1, B(""), 60000, ignore_member, NULL));
    assert_int_equal(log_count(&logged, "is on"), 1);
}

/* As behind a pooler that carries prepared statements from one session to another. */
static void a_commit_in_another_session_is_refused(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("a"))));
    SQL("create function busker.pg_backend_pid() returns integer language sql as 'select 1';"
        "do $$ begin execute (select 'alter function ' || oid::regprocedure from pg_proc"
        " where proname = 'apply_group') || ' set search_path = busker, pg_catalog'; end $$");
    assert_refusal(commit_ops(store, APPEND(L, 1, 1, 0, B("b"))), BSK_EUNREACHABLE,
                   "pool_mode = session");
    assert_int_equal(extent_in(store, L).end, 1);
}

static bsk_store_usage usage_now(void) {
    bsk_store_usage usage;
    assert_ok(store->usage(store, &usage));
    return usage;
}

static void a_full_disk_refuses_only_what_needs_room(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, APPEND(L, 0, 2, 0, B("a"))));
    assert_false(usage_now().full);
    before_each_append("raise disk_full");
    bsk_write *writes[] = {&WRITE(L, 0, APPEND(L, 2, 1, 0, B("b"))), &WRITE(T, 0, TRIM(L, 1))};
    store->commit(store, writes, COUNT_OF(writes));
    assert_err(writes[0]->result, BSK_EFULL);
    assert_ok(writes[1]->result);
    assert_true(usage_now().full);
    SQL("drop trigger hook on busker.records");
    assert_ok(commit_one(store, writes[0]));
    assert_false(usage_now().full);
    assert_int_equal(extent_in(store, L).start, 1);
}

static void a_commit_that_fails_after_its_rows_came_is_a_failure(void **unused) {
    (void)unused;
    bsk_write claim = {.lease = L};
    assert_ok(commit_one(store, &claim));
    SQL("create function busker.hook() returns trigger language plpgsql as"
        " $$ begin raise disk_full; end $$;"
        "create constraint trigger hook after insert on busker.records initially deferred"
        " for each row execute function busker.hook()");
    assert_err(commit_one(store, &WRITE(L, claim.epoch, APPEND(L, 0, 1, 0, B("a")))), BSK_EFULL);
    assert_err(commit_one(store, &WRITE(L, 0, APPEND(L, 0, 1, 0, B("a")))), BSK_EFULL);
    assert_ok(commit_one(store, &claim));
    assert_int_equal(extent_in(store, L).end, 0);
}

static void damage_is_reported_after_what_is_whole(void **unused) {
    (void)unused;
    static const char *const faults[] = {
        "update records set data = 'x' where finish = 2; update rows set value = 'x' where head = "
        "'b'",
        "update records set time_ns = 1 where finish = 2; update rows set head = 'c' where head = "
        "'b'",
        "delete from records where finish = 2; update rows set sum = 0 where head = 'b'",
        "delete from records where finish > 1; update rows set tail = 'x' where head = 'b'",
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        SQL("truncate busker.logs, busker.records, busker.rows");
        assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, B("a")), APPEND(L, 1, 1, 0, B("b")),
                             APPEND(L, 2, 1, 0, B("c")), PUT(T, B("a"), B("1")),
                             PUT(T, B("b"), B("2"))));
        SQL("set search_path = busker; %s", faults[i]);
        listing seen = {0};
        assert_err(store->read(store, L, 0, list_record, &seen), BSK_EDAMAGED);
        assert_err(store->scan(store, T, B(""), list_row, &seen), BSK_EDAMAGED);
        assert_err(try_get(store, T, i == 1 ? B("c") : B("b")), BSK_EDAMAGED);
        assert_string_equal(seen.text, "0+1@0:a a=1 ");
    }
}

static void wait_for_sweep(void) {
    for (time_t deadline = time(NULL) + 50; *SQL("select 1 from busker.garbage"); usleep(10000))
        assert_true(time(NULL) < deadline);
}

static void trimmed_records_are_deleted_in_steps_and_no_others(void **unused) {
    (void)unused;
    enum { RECORDS = 4500 };
    static bsk_op ops[RECORDS];
    for (uint64_t n = 0; n < RECORDS; n++) ops[n] = APPEND(L, 2 * n, 2, 0, B("x"));
    assert_ok(commit_one(store, &(bsk_write){.ops = ops, .op_count = RECORDS}));
    assert_ok(commit_ops(store, APPEND(T, 0, 1, 0, B("other")), TRIM(L, 3), TRIM(L, 8999)));
    assert_ok(commit_ops(store, APPEND(T, 1, 1, 0, B("y")), APPEND(T, 2, 1, 0, B("z")), TRIM(T, 1),
                         DROP(T), APPEND(T, 0, 1, 0, B("anew"))));
    wait_for_sweep();
    assert_string_equal(SQL("select count(*) from busker.records"), "2");
    assert_string_equal(log_text(store, L, 0), "8998+2@0:x ");
    assert_string_equal(log_text(store, T, 0), "0+1@0:anew ");
}

static void a_big_group_is_split_and_stays_in_order(void **unused) {
    (void)unused;
    enum { WRITES = 7 };
    bsk_op ops[WRITES];
    bsk_write writes[WRITES], *group[WRITES];
    for (uint64_t n = 0; n < WRITES; n++) {
        ops[n] = APPEND(L, n, 1, 0, filler(n, 5 << 20));
        writes[n] = (bsk_write){.ops = &ops[n], .op_count = 1, .result = BSK_EPROTOCOL};
        group[n] = &writes[n];
    }
    store->commit(store, group, WRITES);
    for (size_t n = 0; n < WRITES; n++) assert_ok(writes[n].result);
    assert_string_equal(SQL("select count(distinct xmin::text) from busker.records"), "2");
}

static void making_and_removing_logs_and_leases_leaves_no_rows(void **unused) {
    (void)unused;
    for (uint64_t n = 0; n < 20; n++) {
        bsk_bytes name = {&n, sizeof n};
        bsk_write make = WRITE(name, 0, APPEND(name, 0, 2, 0, B("a")), TRIM(name, n % 3));
        assert_ok(commit_one(store, &make));
        assert_ok(
            commit_one(store, &WRITE(name, make.epoch, DROP(name), {.kind = BSK_OP_RELEASE})));
    }
    wait_for_sweep();
    assert_string_equal(SQL("set search_path = busker; select 1 from leases"
                            " union select 1 from logs union select 1 from records"),
                        "");
}

static void a_node_that_joins_clears_out_the_long_dead(void **unused) {
    (void)unused;
    SQL("insert into busker.members values (1, now() - interval '1 day', 0, ''),"
        " (2, now() - interval '1 minute', 0, '')");
    assert_ok(store->attend(store, 3, B(""), 60000, ignore_member, NULL));
    assert_string_equal(SQL("select array_agg(node order by node) from busker.members"), "{2,3}");
}

static void a_members_altered_card_is_damage(void **unused) {
    (void)unused;
    assert_ok(store->attend(store, 1, B("card"), 3600000, ignore_member, NULL));
    SQL("update busker.members set card = 'cart'");
    assert_refusal(store->attend(store, 2, B("card"), 3600000, ignore_member, NULL), BSK_EDAMAGED,
                   "a member's card fails its checksum");
}

static void any_allocation_may_fail(void **unused) {
    (void)unused;
    for (long nth = 1;; nth++) {
        test_heap heap = {0};
        heap_fail_nth(&heap, nth);
        bsk_store *frugal;
        bsk_err err = bsk_postgres_open(
            server.url, BSK_OPTIONS(bsk_postgres_options, .allocator = heap_allocator(&heap)),
            &frugal);
        if (!err) err = commit_ops(frugal, PUT(T, B("k"), filler(0, 5000)));
        if (!err) err = frugal->scan(frugal, T, B(""), list_row, &(listing){0});
        bsk_store_close(frugal);
        assert_err(err, heap.refused ? BSK_ENOMEM : BSK_OK);
        assert_int_equal(heap.blocks, 0);
        if (!heap.refused) break;
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_newer_format_and_a_strangers_schema_are_refused),
        TEST(bad_options_are_refused_by_name),
        TEST(a_commit_that_the_database_warns_of_is_in_doubt),
        TEST(a_role_needs_only_a_schema_of_its_own),
        TEST(commits_are_synchronous_whatever_the_user_asks_and_notices_are_logged),
        TEST(a_commit_is_synchronous_even_if_its_session_was_changed),
        TEST(a_renewal_leaves_its_session_synchronous),
        TEST(a_commit_in_another_session_is_refused),
        TEST(making_and_removing_logs_and_leases_leaves_no_rows),
        TEST(a_full_disk_refuses_only_what_needs_room),
        TEST(a_commit_that_fails_after_its_rows_came_is_a_failure),
        TEST(damage_is_reported_after_what_is_whole),
        TEST(trimmed_records_are_deleted_in_steps_and_no_others),
        TEST(a_big_group_is_split_and_stays_in_order),
        TEST(a_node_that_joins_clears_out_the_long_dead),
        TEST(a_members_altered_card_is_damage),
        TEST(any_allocation_may_fail),
    };
    postgres_create(&server);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    postgres_destroy(&server);
    return failed;
}
