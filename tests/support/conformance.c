#include "support/conformance.h"

#include "store/walk.h"
#include "support/check.h"
#include "support/store_model.h"
#include <endian.h>
#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <time.h>

#define L B("log")
#define T B("table")
#define START B("")
#define OWNER B("owner")

static const store_engine *under_test;
static void *place;
static bsk_store *store;

static void reopen(void) {
    bsk_store_close(store);
    store = NULL;
    assert_ok(under_test->open(place, &store));
}

static int set_up(void **unused) {
    (void)unused;
    place = under_test->make_place();
    reopen();
    return 0;
}

static int tear_down(void **unused) {
    (void)unused;
    bsk_store_close(store);
    store = NULL;
    under_test->destroy_place(place);
    return 0;
}

#define assert_log(offset, text) assert_string_equal(log_text(store, L, offset), text)
#define assert_table(from, text) assert_string_equal(table_text(store, T, from), text)
#define assert_extent(...)                                                \
    do {                                                                  \
        bsk_log_extent got = extent_in(store, L), wanted = {__VA_ARGS__}; \
        assert_memory_equal(&got, &wanted, sizeof got);                   \
    } while (0)

#define THREE_RECORDS "0+2@10:ab 2+3@20:cde 5+1@20:f "
static void append_three_records(void) {
    assert_ok(commit_ops(store, APPEND(L, 0, 2, 10, B("ab"))));
    assert_ok(commit_ops(store, APPEND(L, 2, 3, 20, B("cde")), APPEND(L, 5, 1, 20, B("f"))));
}

static uint64_t take_lease(bsk_bytes lease) {
    bsk_write write = {.lease = lease};
    assert_ok(commit_one(store, &write));
    assert_true(write.epoch > 0);
    return write.epoch;
}

static void what_was_never_written_reads_as_empty(void **unused) {
    (void)unused;
    assert_true(store->size >= offsetof(bsk_store, close) + sizeof store->close);
    store->commit(store, NULL, 0);
    assert_ok(commit_ops(store, TRIM(L, 5), ERASE(T, B("k"))));
    assert_extent(0, 0, 0, 0);
    assert_log(0, "");
    assert_log(UINT64_MAX, "");
    assert_table(START, "");
    assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, 0), 0);
    assert_int_equal(seek_in(store, L, BSK_SEEK_BYTES, 0), 0);
}

static void a_read_begins_with_the_record_that_holds_the_offset(void **unused) {
    (void)unused;
    append_three_records();
    assert_extent(0, 6, 6, 20);
    assert_log(0, THREE_RECORDS);
    assert_log(1, THREE_RECORDS);
    assert_log(2, "2+3@20:cde 5+1@20:f ");
    assert_log(4, "2+3@20:cde 5+1@20:f ");
    assert_log(5, "5+1@20:f ");
    assert_log(6, "");
    assert_log(UINT64_MAX, "");
}

static void an_append_must_continue_its_log(void **unused) {
    (void)unused;
    assert_err(commit_ops(store, APPEND(L, 1, 1, 10, B("x"))), BSK_EINVAL);
    append_three_records();
    assert_err(commit_ops(store, APPEND(L, 5, 1, 20, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 7, 1, 20, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 6, 1, 19, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 6, 0, 20, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, (bsk_op){.kind = (bsk_op_kind)99, .name = L}), BSK_EINVAL);
    assert_log(0, THREE_RECORDS);
}

static void counts_and_times_may_be_extreme_and_data_empty(void **unused) {
    (void)unused;
    const uint64_t most = UINT32_MAX;
    assert_ok(commit_ops(store, APPEND(L, 0, UINT32_MAX, INT64_MIN, {NULL, 0}),
                         APPEND(L, most, UINT32_MAX, -1, B("\0")),
                         APPEND(L, 2 * most, 1, INT64_MAX, B(""))));
    assert_extent(0, 2 * most + 1, 1, INT64_MAX);
    assert_log(0, "0+4294967295@-9223372036854775808: 4294967295+4294967295@-1:<00> "
                  "8589934590+1@9223372036854775807: ");
    assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, INT64_MIN), 0);
    assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, -5), most);
    assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, INT64_MAX), 2 * most);
    assert_int_equal(seek_in(store, L, BSK_SEEK_BYTES, 0), 2 * most);
}

static void a_seek_finds_the_first_record_that_qualifies(void **unused) {
    (void)unused;
    static const struct {
        bsk_seek by;
        int64_t value;
        uint64_t offset;
    } cases[] = {
        {BSK_SEEK_TIME, 9, 0},   {BSK_SEEK_TIME, 10, 0}, {BSK_SEEK_TIME, 11, 2},
        {BSK_SEEK_TIME, 20, 2},  {BSK_SEEK_TIME, 21, 6}, {BSK_SEEK_BYTES, INT64_MAX, 0},
        {BSK_SEEK_BYTES, 6, 0},  {BSK_SEEK_BYTES, 5, 2}, {BSK_SEEK_BYTES, 4, 2},
        {BSK_SEEK_BYTES, 3, 5},  {BSK_SEEK_BYTES, 1, 5}, {BSK_SEEK_BYTES, 0, 6},
        {BSK_SEEK_BYTES, -1, 6},
    };
    append_three_records();
    for (uint64_t start = 0; start <= 6; start++) {
        assert_ok(commit_ops(store, TRIM(L, start)));
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            assert_int_equal(seek_in(store, L, cases[i].by, cases[i].value),
                             cases[i].offset > start ? cases[i].offset : start);
    }
}

static void a_trim_frees_whole_records_and_never_goes_back(void **unused) {
    (void)unused;
    append_three_records();
    assert_ok(commit_ops(store, TRIM(L, 1)));
    assert_extent(1, 6, 6, 20);
    assert_log(0, THREE_RECORDS);
    assert_ok(commit_ops(store, TRIM(L, 3), TRIM(L, 2)));
    assert_extent(3, 6, 4, 20);
    assert_log(0, "2+3@20:cde 5+1@20:f ");
    assert_ok(commit_ops(store, TRIM(L, UINT64_MAX)));
    reopen();
    assert_extent(6, 6, 0, 20);
    assert_log(0, "");
    assert_err(commit_ops(store, APPEND(L, 0, 1, 20, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 6, 1, 19, B("x"))), BSK_EINVAL);
    assert_ok(commit_ops(store, APPEND(L, 6, 1, 20, B("g"))));
    assert_log(0, "6+1@20:g ");
}

static void a_trim_inside_a_record_may_replace_it_with_its_rest(void **unused) {
    (void)unused;
    append_three_records();
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 3, 1, 20, B("d")),
                         TRIM_INSIDE(L, 3, 2, 20, B("long")), TRIM_INSIDE(L, 2, 3, 20, B("x")),
                         TRIM_INSIDE(L, 3, 2, 19, B("x")), TRIM_INSIDE(T, 3, 2, 20, B("x"))));
    assert_log(0, "2+3@20:cde 5+1@20:f "); /* none of those fits */
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 3, 2, 20, B("de"))));
    assert_log(0, "3+2@20:de 5+1@20:f ");
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 4, 1, 20, B("e"))));
    reopen();
    assert_log(0, "4+1@20:e 5+1@20:f ");
    assert_extent(4, 6, 2, 20);
    assert_int_equal(seek_in(store, L, BSK_SEEK_BYTES, 2), 4);
    assert_int_equal(seek_in(store, L, BSK_SEEK_BYTES, 1), 5);
    assert_ok(commit_ops(store, TRIM_INSIDE(L, 5, 1, 20, B("x")), TRIM_INSIDE(L, 6, 1, 20, B(""))));
    assert_extent(6, 6, 0, 20);
}

static void *trim_inside_second_record(void *result) {
    *(bsk_err *)result = commit_ops(store, TRIM_INSIDE(L, 3, 2, 20, B("de")));
    return NULL;
}

static bool trim_meanwhile(void *to_listing, const bsk_record *record) {
    pthread_t other;
    bsk_err err = BSK_OK;
    if (record->first == 0 && !pthread_create(&other, NULL, trim_inside_second_record, &err))
        pthread_join(other, NULL);
    return !err && list_record(to_listing, record);
}

static void a_read_shows_no_gap_where_its_next_record_was_shortened(void **unused) {
    (void)unused;
    listing seen = {0};
    append_three_records();
    assert_ok(store->read(store, L, 0, trim_meanwhile, &seen));
    assert_memory_equal(seen.text, THREE_RECORDS, seen.length);
    assert_log(0, "3+2@20:de 5+1@20:f ");
}

static void a_record_is_rewritten_only_by_its_like(void **unused) {
    (void)unused;
    assert_err(commit_ops(store, REWRITE(L, 0, 2, 10, B("xy"))), BSK_EINVAL);
    append_three_records();
    assert_err(commit_ops(store, REWRITE(L, 2, 3, 20, B("wxyz"))), BSK_EINVAL);
    assert_err(commit_ops(store, REWRITE(L, 3, 2, 20, B("xyz"))), BSK_EINVAL);
    assert_err(commit_ops(store, REWRITE(L, 2, 3, 21, B("xyz"))), BSK_EINVAL);
    assert_err(commit_ops(store, REWRITE(L, 2, 3, 20, B("xyz")), REWRITE(L, 6, 1, 20, B("x"))),
               BSK_EINVAL);
    assert_log(0, THREE_RECORDS);
    assert_ok(commit_ops(store, REWRITE(L, 2, 3, 20, B("xyz")), APPEND(L, 6, 1, 20, B("g"))));
    reopen();
    assert_log(2, "2+3@20:xyz 5+1@20:f 6+1@20:g ");
    assert_extent(0, 7, 7, 20);
    assert_ok(commit_ops(store, REWRITE(L, 2, 3, 20, B("x")), REWRITE(L, 0, 2, 10, B("y"))));
    reopen();
    assert_log(0, "0+2@10:y 2+3@20:x 5+1@20:f 6+1@20:g ");
    assert_ok(commit_ops(store, TRIM(L, 5)));
    assert_extent(5, 7, 2, 20);
}

static void time_falls_only_at_a_break(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, BREAK(L, 99)));
    assert_extent(0, 0, 0, 0);
    append_three_records();
    assert_err(commit_ops(store, BREAK(L, 5), APPEND(L, 6, 1, 4, B("x"))), BSK_EINVAL);
    assert_extent(0, 6, 6, 20);
    assert_ok(commit_ops(store, BREAK(L, 5)));
    reopen();
    assert_extent(0, 6, 6, 5);
    assert_ok(
        commit_ops(store, APPEND(L, 6, 1, 5, B("g")), BREAK(L, 2), APPEND(L, 7, 1, 3, B("h"))));
    assert_err(commit_ops(store, APPEND(L, 8, 1, 2, B("x"))), BSK_EINVAL);
    assert_log(0, THREE_RECORDS "6+1@5:g 7+1@3:h ");
}

static void a_dropped_log_reads_as_never_written(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, DROP(L), PUT(L, B("k"), B("v")), APPEND(T, 0, 1, 0, B("other"))));
    append_three_records();
    assert_err(commit_ops(store, DROP(L), APPEND(L, 6, 1, 20, B("x"))), BSK_EINVAL);
    assert_log(0, THREE_RECORDS);
    assert_ok(commit_ops(store, TRIM(L, 3), DROP(L), DROP(L)));
    for (int round = 0; round < 2; round++, reopen()) {
        assert_extent(0, 0, 0, 0);
        assert_log(0, "");
        assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, 0), 0);
    }
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 5, B("a")), DROP(L), BEGIN(L, 9, 4), DROP(L),
                         APPEND(L, 0, 3, 1, B("new"))));
    reopen();
    assert_extent(0, 3, 3, 1);
    assert_log(0, "0+3@1:new ");
    assert_string_equal(table_text(store, L, START), "k=v ");
    assert_string_equal(log_text(store, T, 0), "0+1@0:other ");
}

enum { LONG_LOG_RECORDS = 40 };

/* Each record's time says which making of the log it belongs to. */
static void *remake_long_log(void *making) {
    bsk_op ops[1 + LONG_LOG_RECORDS] = {DROP(L)};
    for (uint64_t n = 0; n < LONG_LOG_RECORDS; n++)
        ops[1 + n] = APPEND(L, n, 1, *(int64_t *)making, filler(n, 9000));
    bool done = !commit_one(store, &(bsk_write){.ops = ops, .op_count = COUNT_OF(ops)});
    return done ? making : NULL;
}

static bool remake_meanwhile(void *latest_making_seen, const bsk_record *record) {
    *(int64_t *)latest_making_seen = record->time_ns;
    pthread_t other; /* a visitor may not call the store itself */
    if (record->first == 0 && !pthread_create(&other, NULL, remake_long_log, &(int64_t){2}))
        pthread_join(other, NULL);
    return true;
}

static void a_read_that_a_drop_overtakes_shows_nothing_of_the_next_log(void **unused) {
    (void)unused;
    int64_t seen = 0;
    assert_non_null(remake_long_log(&(int64_t){1}));
    assert_ok(store->read(store, L, 0, remake_meanwhile, &seen));
    assert_int_equal(seen, 1);
    assert_int_equal(extent_in(store, L).last_time_ns, 2);
}

static void a_table_is_in_the_order_of_memcmp(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, PUT(T, B("\xff"), B("1")), PUT(T, B("a\0"), B("2")),
                         PUT(T, B("a"), B("")), PUT(T, B("\0"), B("\0")), PUT(T, B("B"), B("5")),
                         PUT(T, (bsk_bytes){0}, (bsk_bytes){0}), PUT(T, B("\x7f"), B("7"))));
    assert_table(START, "= <00>=<00> B=5 a= a<00>=2 <7f>=7 <ff>=1 ");
    assert_table((bsk_bytes){0}, "= <00>=<00> B=5 a= a<00>=2 <7f>=7 <ff>=1 ");
    assert_table(B("a"), "a= a<00>=2 <7f>=7 <ff>=1 ");
    assert_table(B("a\0\0"), "<7f>=7 <ff>=1 ");
    assert_table(B("\xff\0"), "");
}

static void the_last_operation_on_a_key_wins(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, PUT(T, B("a"), B("1")), PUT(T, B("b"), B("1")),
                         PUT(T, B("a"), B("2")), ERASE(T, B("b")), ERASE(T, B("c")),
                         PUT(T, B("c"), B("3")), PUT(T, B("cc"), B("4"))));
    assert_table(START, "a=2 c=3 cc=4 ");
    assert_ok(commit_ops(store, PUT(T, B("a"), B("")), ERASE(T, B("c"))));
    assert_table(START, "a= cc=4 ");
}

static void any_bytes_are_a_name_of_their_own(void **unused) {
    (void)unused;
    const bsk_bytes names[] = {{0},        B("\0"), B("\0\0"),       B("a"),         B("A"),
                               B("a\0"),   B("ab"), B("\xff"),       B("logs"),      B("stamp"),
                               B("'; --"), B("%"),  filler(0, 9000), filler(0, 9001)};
    uint64_t epochs[COUNT_OF(names)];
    for (uint32_t i = 0; i < COUNT_OF(names); i++) {
        bsk_write write = WRITE(names[i], 0, APPEND(names[i], 0, i + 1, 0, B("")),
                                PUT(names[i], B("b"), names[i]), PUT(names[i], B(""), B("")));
        assert_ok(commit_one(store, &write));
        epochs[i] = write.epoch;
    }
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        assert_ok(commit_one(store, &WRITE(names[i], epochs[i], ERASE(names[i], B("")))));
        listing wanted = {0};
        list_row(&wanted, B("b"), names[i]);
        assert_string_equal(table_text(store, names[i], START), wanted.text);
        assert_int_equal(extent_in(store, names[i]).end, i + 1);
    }
}

static void values_and_keys_may_be_big(void **unused) {
    (void)unused;
    bsk_bytes big = filler(1, 5 << 20), key = filler(2, 20000), longer = filler(2, 20001);
    assert_ok(commit_ops(store, APPEND(L, 0, 1, 0, big), APPEND(L, 1, 1, 0, B("x")),
                         PUT(T, longer, B("x")), PUT(T, key, big)));
    reopen();
    listing records = {0}, rows = {0};
    list_record(&records, &(bsk_record){0, 1, 0, big});
    list_record(&records, &(bsk_record){1, 1, 0, B("x")});
    list_row(&rows, key, big);
    list_row(&rows, longer, B("x"));
    assert_log(0, records.text);
    assert_table(START, rows.text);
}

/* Counts items, while each is the one that the count calls for. */
typedef struct {
    uint64_t next, stop;
} tally;

static bsk_bytes nth_value(uint64_t n) {
    return filler(n, n % 700);
}

static bool tally_record(void *user, const bsk_record *record) {
    tally *t = user;
    return record->first == t->next && bsk_bytes_equal(record->data, nth_value(t->next)) &&
           ++t->next != t->stop;
}

static bool tally_row(void *user, bsk_bytes key, bsk_bytes value) {
    tally *t = user;
    uint64_t wanted = htobe64(t->next);
    return bsk_bytes_equal(key, (bsk_bytes){&wanted, sizeof wanted}) &&
           bsk_bytes_equal(value, nth_value(t->next)) && ++t->next != t->stop;
}

static void a_visit_goes_on_until_the_visitor_stops_it(void **unused) {
    (void)unused;
    enum { MANY = 2000 };
    static bsk_op ops[2 * MANY];
    static uint64_t keys[MANY];
    for (uint64_t n = 0; n < MANY; n++) {
        keys[n] = htobe64(n);
        ops[2 * n] = APPEND(L, n, 1, 0, nth_value(n));
        ops[2 * n + 1] = PUT(T, ((bsk_bytes){&keys[n], sizeof *keys}), nth_value(n));
    }
    assert_ok(commit_one(store, &(bsk_write){.ops = ops, .op_count = COUNT_OF(ops)}));
    static const uint64_t stops[] = {1, 2, 3, 500, MANY, MANY + 1};
    for (size_t i = 0; i < COUNT_OF(stops); i++) {
        tally records = {0, stops[i]}, rows = records;
        assert_ok(store->read(store, L, 0, tally_record, &records));
        assert_ok(store->scan(store, T, START, tally_row, &rows));
        assert_int_equal(records.next, stops[i] < MANY ? stops[i] : MANY);
        assert_int_equal(rows.next, records.next);
    }
}

enum { MOST_WANTED = 20000 };

/* For each key, the value that it must have, or no data if it must be absent. */
static struct {
    bsk_bytes keys[MOST_WANTED], values[MOST_WANTED];
    bool seen[MOST_WANTED], wrong;
    size_t count;
} wanted_rows;

static void want(bsk_bytes key, bsk_bytes value) {
    wanted_rows.keys[wanted_rows.count] = key;
    wanted_rows.values[wanted_rows.count++] = value;
}

static void tick_row(void *unused, size_t index, bsk_bytes value) {
    (void)unused;
    wanted_rows.wrong |=
        wanted_rows.seen[index] || !bsk_bytes_equal(value, wanted_rows.values[index]);
    wanted_rows.seen[index] = true;
}

static void expect_wanted_rows(bsk_bytes table) {
    assert_ok(
        bsk_store_get_rows(store, table, wanted_rows.keys, wanted_rows.count, tick_row, NULL));
    assert_false(wanted_rows.wrong);
    for (size_t i = 0; i < wanted_rows.count; i++)
        assert_int_equal(wanted_rows.seen[i], wanted_rows.values[i].data != NULL);
    memset(&wanted_rows, 0, sizeof wanted_rows);
}

static void a_get_shows_the_rows_with_exactly_those_keys(void **unused) {
    (void)unused;
    const bsk_bytes absent = {0};
    const size_t sizes[] = {600, 601, 1023, 1024, 1025, 1280, 1281, 20000}; /* of long keys */
    want(B("a"), absent);
    expect_wanted_rows(T);
    assert_ok(commit_ops(store, PUT(T, B(""), B("0")), PUT(T, B("b"), B("")),
                         PUT(T, B("b\0\0"), B("2")), PUT(B("tablf"), B("z"), B("3"))));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        assert_ok(commit_ops(store, PUT(T, filler(0, sizes[i]), filler(i, i % 3 ? 9 : 3 << 20))));
    want(B("z"), absent);
    want(B("b\0\0"), B("2"));
    want(B("b\0"), absent);
    want(B("b"), B(""));
    want(B("a"), absent);
    want((bsk_bytes){0}, B("0"));
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        want(filler(0, sizes[i]), filler(i, i % 3 ? 9 : 3 << 20));
    want(filler(0, 1026), absent);
    want(filler(0, 20001), absent);
    expect_wanted_rows(T);
    expect_wanted_rows(T); /* with no keys */
}

static void an_engine_with_no_get_is_scanned_instead(void **unused) {
    store->get = NULL;
    a_get_shows_the_rows_with_exactly_those_keys(unused);
}

static void a_get_takes_any_number_of_keys(void **unused) {
    (void)unused;
    static bsk_op ops[MOST_WANTED];
    bsk_write write = {.lease = OWNER, .ops = ops};
    for (size_t i = 0; i < MOST_WANTED; i++) {
        if (i % 3 == 0) ops[write.op_count++] = PUT(T, filler(i, 12), filler(i, i % 50));
        want(filler(i, 12), i % 3 ? (bsk_bytes){0} : filler(i, i % 50));
    }
    assert_ok(commit_one(store, &write));
    expect_wanted_rows(T);
}

typedef struct {
    char text[256];
    size_t left; /* rows to take before stopping */
} ranges_seen;

static bool note_row_of_range(void *user, size_t index, bsk_bytes key, bsk_bytes value) {
    (void)key;
    ranges_seen *seen = user;
    size_t used = strlen(seen->text);
    snprintf(seen->text + used, sizeof seen->text - used, "%zu%.*s ", index, (int)value.size,
             (const char *)value.data);
    return --seen->left;
}

static void ranges_are_scanned_in_turn_until_the_visitor_stops(void **unused) {
    (void)unused;
    static const char letters[] = "abcdefghijk",
                      all[] = "0b 0c 0d 0e 0f 0g 0h 0i 0j 2a 3y 4c 4d 4e 4f ";
    const bsk_bytes other = B("other");
    for (size_t i = 0; letters[i]; i++) {
        bsk_bytes letter = {letters + i, 1};
        assert_ok(commit_ops(store, PUT(T, letter, letter)));
    }
    assert_ok(commit_ops(store, PUT(other, filler(0, 2000), B("x")),
                         PUT(other, filler(0, 2001), B("y")), PUT(other, filler(0, 2002), B("z"))));
    const bsk_row_range ranges[] = {{T, B("b"), B("k")},
                                    {B("absent"), START, B("z")},
                                    {T, B("a"), B("a\0")},
                                    {other, filler(0, 2001), filler(0, 2002)},
                                    {T, B("b\0"), B("g")}};
    for (size_t rows = 1; rows <= 16; rows++) {
        ranges_seen seen = {.left = rows};
        assert_ok(bsk_store_scan_ranges(store, ranges, COUNT_OF(ranges), note_row_of_range, &seen));
        assert_int_equal(strlen(seen.text), rows < 16 ? 3 * rows : strlen(all));
        assert_memory_equal(seen.text, all, strlen(seen.text));
    }
    assert_ok(bsk_store_scan_ranges(store, NULL, 0, note_row_of_range, NULL));
}

static void a_range_shows_long_keys_with_one_beginning_in_order(void **unused) {
    (void)unused;
    static const char letters[] = "abcdefghi";
    for (size_t i = 0; letters[i]; i++)
        assert_ok(commit_ops(
            store, PUT(T, filler(0, i ? 2000 + i : 1024), ((bsk_bytes){letters + i, 1}))));
    const bsk_row_range ranges[] = {{T, filler(0, 1), filler(0, 2008)},
                                    {T, filler(0, 2006), filler(0, 3000)}};
    ranges_seen seen = {.left = SIZE_MAX};
    assert_ok(bsk_store_scan_ranges(store, ranges, COUNT_OF(ranges), note_row_of_range, &seen));
    assert_string_equal(seen.text, "0a 0b 0c 0d 0e 0f 0g 0h 1g 1h 1i ");
}

static void many_logs_are_measured_at_once(void **unused) {
    (void)unused;
    const bsk_bytes logs[] = {L, B("absent"), filler(0, 2000), L};
    assert_ok(commit_ops(store, APPEND(L, 0, 2, 10, B("ab")), APPEND(L, 2, 1, 11, B("c")),
                         TRIM(L, 2), APPEND(logs[2], 0, 5, 12, B("de"))));
    const bsk_log_extent wanted[] = {{2, 3, 1, 11}, {0}, {0, 5, 2, 12}, {2, 3, 1, 11}};
    bsk_log_extent found[COUNT_OF(logs)];
    memset(found, 1, sizeof found);
    assert_ok(bsk_store_extents(store, logs, COUNT_OF(logs), found));
    assert_memory_equal(found, wanted, sizeof wanted);
    assert_ok(bsk_store_extents(store, NULL, 0, NULL));
}

static void a_full_store_refuses_messages_in_rows_as_it_does_appends(void **unused) {
    (void)unused;
    enum { CAP = 1 << 20, SIZE = 100000 };
    if (!under_test->open_capped) {
        skip();
        return;
    }
    bsk_store_close(store);
    assert_ok(under_test->open_capped(place, CAP, &store));
    uint64_t end = 0;
    while (commit_ops(store, APPEND(L, end, 1, 0, filler(0, SIZE))) == BSK_OK) end++;
    bsk_write write = WRITE(OWNER, take_lease(OWNER), PUT(T, B("k"), filler(0, 2 * SIZE)));
    write.message_bytes = 2 * SIZE;
    assert_err(commit_one(store, &write), BSK_EFULL);
    assert_table(START, "");
    assert_ok(commit_ops(store, PUT(T, B("other"), B("v"))));
    write.uses_reserve = true;
    assert_ok(commit_one(store, &write));
    assert_ok(commit_ops(store, TRIM(L, end)));
    write.uses_reserve = false;
    assert_ok(commit_one(store, &write));
}

static void a_refused_write_leaves_no_trace(void **unused) {
    (void)unused;
    append_three_records();
    assert_ok(commit_ops(store, PUT(T, B("a"), B("1")), PUT(T, B("b"), B("1"))));
    uint64_t epoch = take_lease(OWNER);
    bsk_write write =
        WRITE(OWNER, 0, APPEND(L, 6, 1, 30, B("x")), TRIM(L, 6), APPEND(B("new"), 0, 1, 0, B("x")),
              PUT(T, B("a"), B("2")), ERASE(T, B("b")), APPEND(L, 6, 1, 30, B("again")));
    assert_err(commit_one(store, &write), BSK_EINVAL);
    assert_true(write.reason[0]);
    assert_int_equal(write.epoch, 0);
    assert_extent(0, 6, 6, 20);
    assert_log(0, THREE_RECORDS);
    assert_table(START, "a=1 b=1 ");
    assert_int_equal(extent_in(store, B("new")).end, 0);
    assert_ok(commit_one(store, &WRITE(OWNER, epoch, ERASE(T, B("a"))))); /* nor took the lease */
}

static void only_the_latest_epoch_may_write(void **unused) {
    (void)unused;
    bsk_op stale = PUT(T, B("stale"), B(""));
    assert_err(commit_one(store, &WRITE(OWNER, 1, stale)), BSK_EFENCED);
    uint64_t other = take_lease(B("other")), first = take_lease(OWNER), second = take_lease(OWNER);
    assert_true(second > first);
    for (int round = 0; round < 2; round++, reopen()) {
        assert_err(commit_one(store, &WRITE(OWNER, first, stale)), BSK_EFENCED);
        assert_err(commit_one(store, &WRITE(OWNER, second + 1, stale)), BSK_EFENCED);
        assert_err(commit_one(store, &(bsk_write){.lease = OWNER, .epoch = first}), BSK_EFENCED);
        bsk_write write = WRITE(OWNER, second, PUT(T, B("a"), B("1")));
        assert_ok(commit_one(store, &write));
        assert_int_equal(write.epoch, second);
        assert_ok(commit_one(store, &WRITE(B("other"), other, PUT(T, B("b"), B("2")))));
    }
    assert_true(take_lease(OWNER) > second);
    assert_table(START, "a=1 b=2 ");
}

static void an_owner_frozen_across_a_removal_and_a_new_making_cannot_write(void **unused) {
    (void)unused;
    uint64_t frozen = take_lease(OWNER), remover = take_lease(OWNER),
             other = take_lease(B("other"));
    assert_true(other > remover);
    assert_err(commit_one(store, &WRITE(OWNER, frozen, RELEASE)), BSK_EFENCED);
    assert_err(commit_one(store, &WRITE(OWNER, remover, RELEASE, APPEND(L, 9, 1, 0, B("")))),
               BSK_EINVAL);
    assert_ok(commit_one(store, &WRITE(OWNER, remover, RELEASE, PUT(T, B("k"), B("v")))));
    assert_err(commit_one(store, &WRITE(OWNER, remover, ERASE(T, B("k")))), BSK_EFENCED);
    reopen();
    assert_true(take_lease(OWNER) > other);
    assert_err(commit_one(store, &WRITE(OWNER, frozen, ERASE(T, B("k")))), BSK_EFENCED);
    assert_ok(commit_one(store, &(bsk_write){.lease = B("other"), .epoch = other}));
    assert_table(START, "k=v ");
}

static void a_lease_may_be_released_and_taken_within_one_commit(void **unused) {
    (void)unused;
    uint64_t epoch = take_lease(OWNER);
    bsk_write *writes[] = {
        &WRITE(OWNER, epoch, RELEASE), &WRITE(OWNER, epoch, PUT(T, B("bad"), B(""))),
        &WRITE(OWNER, 0, PUT(T, B("k"), B("v"))), &WRITE(B("brief"), 0, RELEASE)};
    store->commit(store, writes, COUNT_OF(writes));
    for (size_t i = 0; i < COUNT_OF(writes); i++)
        assert_err(writes[i]->result, i == 1 ? BSK_EFENCED : BSK_OK);
    assert_true(writes[2]->epoch > epoch);
    assert_ok(commit_one(store, &(bsk_write){.lease = OWNER, .epoch = writes[2]->epoch}));
    assert_err(commit_one(store, &(bsk_write){.lease = B("brief"), .epoch = writes[3]->epoch}),
               BSK_EFENCED);
    assert_table(START, "k=v ");
}

static void usage_grows_with_what_is_appended(void **unused) {
    (void)unused;
    if (!store->usage) {
        skip();
        return;
    }
    bsk_write write = WRITE(OWNER, 0, APPEND(L, 0, 1, 0, filler(0, 1 << 20)));
    write.uses_reserve = true;
    assert_ok(commit_one(store, &write));
    bsk_store_usage usage;
    assert_ok(store->usage(store, &usage));
    assert_true(usage.bytes >= 1 << 20 && (!usage.limit || usage.limit > usage.bytes));
    assert_false(usage.full);
}

static void writes_apply_in_order_and_a_refusal_spoils_no_other(void **unused) {
    (void)unused;
    uint64_t epoch = take_lease(OWNER);
    bsk_write *writes[] = {
        &WRITE(OWNER, epoch, APPEND(L, 0, 1, 0, B("a")), PUT(T, B("k"), B("1"))),
        &WRITE(OWNER, epoch, PUT(T, B("k"), B("bad")), APPEND(L, 0, 1, 0, B("bad"))),
        &WRITE(OWNER, 0, APPEND(L, 1, 1, 0, B("b")), PUT(T, B("l"), B("2"))),
        &WRITE(OWNER, epoch, APPEND(L, 2, 1, 0, B("stale")), ERASE(T, B("k"))),
        &WRITE(OWNER, 0, APPEND(L, 9, 1, 0, B("bad"))),
        &WRITE(OWNER, 0, APPEND(L, 2, 1, 0, B("c")), PUT(T, B("l"), B("3"))),
    };
    const bsk_err results[] = {BSK_OK, BSK_EINVAL, BSK_OK, BSK_EFENCED, BSK_EINVAL, BSK_OK};
    store->commit(store, writes, COUNT_OF(writes));
    for (size_t i = 0; i < COUNT_OF(writes); i++) assert_err(writes[i]->result, results[i]);
    assert_true(epoch < writes[2]->epoch && writes[2]->epoch < writes[5]->epoch);
    assert_ok(commit_one(store, &(bsk_write){.lease = OWNER, .epoch = writes[5]->epoch}));
    assert_log(0, "0+1@0:a 1+1@0:b 2+1@0:c ");
    assert_table(START, "k=1 l=3 ");
}

/* Commit n appends record n and puts row n. */
typedef struct {
    atomic_ullong confirmed, rounds;
    atomic_bool done;
    const char *_Atomic complaint;
} race;

static const char *read_once(uint64_t confirmed) {
    bsk_log_extent extent;
    if (store->extent(store, L, &extent)) return "extent failed";
    if (extent.end < confirmed) return "extent missed a confirmed commit";
    tally records = {0}, rows = {0};
    if (store->scan(store, T, START, tally_row, &rows)) return "scan failed";
    if (rows.next < extent.end) return "a record was seen without its row";
    if (store->read(store, L, 0, tally_record, &records)) return "read failed";
    return records.next < rows.next ? "a row was seen without its record" : NULL;
}

static void *keep_reading(void *user) {
    race *r = user;
    for (; !r->done; r->rounds++) {
        const char *complaint = read_once(r->confirmed);
        if (complaint) r->complaint = complaint;
        sched_yield();
    }
    return NULL;
}

static void reads_beside_commits_see_whole_writes_and_all_that_is_confirmed(void **unused) {
    (void)unused;
    race r = {0};
    pthread_t readers[6];
    filler(0, 0);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        assert_int_equal(pthread_create(&readers[i], NULL, keep_reading, &r), 0);
    bsk_err err = BSK_OK;
    for (uint64_t n = 0; !err && n < 150; r.confirmed = ++n) {
        uint64_t key = htobe64(n);
        err = commit_ops(store, APPEND(L, n, 1, 0, nth_value(n)),
                         PUT(T, ((bsk_bytes){&key, sizeof key}), nth_value(n)));
        while (r.rounds < n) sched_yield();
    }
    r.done = true;
    for (size_t i = 0; i < COUNT_OF(readers); i++) pthread_join(readers[i], NULL);
    assert_ok(err);
    if (r.complaint) fail_at(HERE, "%s", r.complaint);
}

static void random_writes_match_a_model_across_reopenings(void **unused) {
    (void)unused;
    store_model model = {.luck = {test_seed()}};
    for (int step = 1; step <= 300; step++) {
        model_commit(&model, store);
        if (step % 75 == 0) reopen();
        if (step % 5 == 0) model_check(&model, store);
    }
    assert_true(model.accepted > 100 && model.refused > 10);
}

static void a_log_may_begin_at_any_offset_once(void **unused) {
    (void)unused;
    assert_ok(commit_ops(store, BEGIN(L, 0, 99)));
    assert_extent(0, 0, 0, 0);
    assert_err(commit_ops(store, BEGIN(L, 5, 10), BEGIN(L, 5, 10)), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 0, 1, 0, B("")), BEGIN(L, 5, 10)), BSK_EINVAL);
    assert_ok(commit_ops(store, BEGIN(L, 70, 10)));
    reopen();
    assert_extent(70, 70, 0, 10);
    assert_log(0, "");
    assert_int_equal(seek_in(store, L, BSK_SEEK_TIME, 0), 70);
    assert_err(commit_ops(store, BEGIN(L, 80, 10)), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 0, 1, 10, B("x"))), BSK_EINVAL);
    assert_err(commit_ops(store, APPEND(L, 70, 1, 9, B("x"))), BSK_EINVAL);
    assert_ok(commit_ops(store, APPEND(L, 70, 2, 10, B("a")), APPEND(L, 72, 1, 11, B("b")),
                         TRIM(L, 71), BEGIN(T, 3, -1), APPEND(T, 3, 1, -1, B("c"))));
    assert_extent(71, 73, 2, 11);
    assert_log(0, "70+2@10:a 72+1@11:b ");
    assert_string_equal(log_text(store, T, 0), "3+1@-1:c ");
}

typedef struct {
    const bsk_bytes *known, *latest;
    size_t count;
    unsigned seen; /* a bit for each known name */
    bool surprise;
} roll_call;

static void tick_name(void *user, bsk_bytes name) {
    roll_call *roll = user;
    size_t i = 0;
    while (i < roll->count && !bsk_bytes_equal(name, roll->known[i])) i++;
    roll->surprise |= i == roll->count || (roll->seen >> i & 1);
    roll->seen |= 1U << i;
    roll->latest = &roll->known[i];
}

static unsigned names_among(bsk_name_kind kind, const bsk_bytes *known, size_t count) {
    roll_call roll = {known, .count = count};
    const bsk_bytes *after;
    do {
        after = roll.latest;
        assert_ok(store->next_name(store, kind, after, tick_name, &roll));
        assert_false(roll.surprise);
    } while (roll.latest != after);
    return roll.seen;
}

static void each_log_and_table_is_listed_once(void **unused) {
    (void)unused;
    const bsk_bytes names[] = {B("log"),        B("table"),     B(""),    B("\0"),
                               B("\xff"),       B("a"),         B("a\0"), B("\xff\xff"),
                               filler(0, 9000), filler(0, 9001)};
    assert_ok(commit_ops(store, TRIM(L, 1), BEGIN(L, 0, 0), PUT(T, B("k"), B(""))));
    assert_ok(commit_ops(store, ERASE(T, B("k")), APPEND(T, 0, 1, 0, B("")), DROP(T)));
    assert_int_equal(names_among(BSK_LOG_NAMES, names, COUNT_OF(names)), 0);
    assert_int_equal(names_among(BSK_TABLE_NAMES, names, COUNT_OF(names)), 0);
    assert_ok(commit_ops(store, BEGIN(L, 1, 0), PUT(T, B("k"), B(""))));
    for (size_t i = 2; i < COUNT_OF(names); i++)
        assert_ok(commit_ops(store, APPEND(names[i], 0, 1, 0, B("")), TRIM(names[i], i % 2),
                             PUT(names[i], B(""), B("")), PUT(names[i], B("\xff\xff"), B(""))));
    unsigned all = (1U << COUNT_OF(names)) - 1;
    assert_int_equal(names_among(BSK_LOG_NAMES, names, COUNT_OF(names)), all - 2);
    assert_int_equal(names_among(BSK_TABLE_NAMES, names, COUNT_OF(names)), all - 1);
}

static bool list_member(void *to_listing, uint64_t node, bsk_bytes card) {
    char id[24];
    snprintf(id, sizeof id, "%" PRId64, (int64_t)node);
    return list_row(to_listing, bsk_text(id), card);
}

static const char *attend(uint64_t node, bsk_bytes card, int64_t lease_ms, int most) {
    static listing members;
    members = (listing){.visits_left = most};
    bsk_err err = BSK_EUNREACHABLE; /* it has little patience, and the machine may be busy */
    for (int tries = 0; err == BSK_EUNREACHABLE && tries < 20; tries++)
        err = store->attend(store, node, card, lease_ms, list_member, &members);
    assert_ok(err);
    return members.text;
}

static void members_are_listed_by_id_until_they_leave_or_expire(void **unused) {
    (void)unused;
    if (!store->attend) {
        skip();
        return;
    }
    const int64_t hour = 3600000;
    assert_string_equal(attend(7, B("x"), 0, 0), "");
    assert_string_equal(attend(UINT64_MAX, B("\0"), BSK_FOREVER, 0), "-1=<00> ");
    assert_string_equal(attend(7, (bsk_bytes){0}, hour, 0), "7= -1=<00> ");
    reopen();
    assert_string_equal(attend(2, B("b"), hour, 2), "2=b 7= ");
    assert_string_equal(attend(7, B("new"), hour, 2), "2=b 7=new ");
    assert_string_equal(attend(UINT64_MAX, B(""), 0, 0), "2=b 7=new ");
    attend(2, B("b"), 1, 0);
    for (time_t deadline = time(NULL) + 60; strcmp(attend(7, B("c"), hour, 0), "7=c ");)
        assert_true(time(NULL) < deadline);
    assert_string_equal(attend(2, B("back"), hour, 0), "2=back 7=c ");
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int run_conformance(const store_engine *engine) {
    const struct CMUnitTest tests[] = {
        TEST(what_was_never_written_reads_as_empty),
        TEST(a_read_begins_with_the_record_that_holds_the_offset),
        TEST(an_append_must_continue_its_log),
        TEST(counts_and_times_may_be_extreme_and_data_empty),
        TEST(a_seek_finds_the_first_record_that_qualifies),
        TEST(a_trim_frees_whole_records_and_never_goes_back),
        TEST(a_trim_inside_a_record_may_replace_it_with_its_rest),
        TEST(a_read_shows_no_gap_where_its_next_record_was_shortened),
        TEST(a_record_is_rewritten_only_by_its_like),
        TEST(time_falls_only_at_a_break),
        TEST(a_dropped_log_reads_as_never_written),
        TEST(a_read_that_a_drop_overtakes_shows_nothing_of_the_next_log),
        TEST(a_table_is_in_the_order_of_memcmp),
        TEST(the_last_operation_on_a_key_wins),
        TEST(any_bytes_are_a_name_of_their_own),
        TEST(values_and_keys_may_be_big),
        TEST(a_visit_goes_on_until_the_visitor_stops_it),
        TEST(a_get_shows_the_rows_with_exactly_those_keys),
        TEST(an_engine_with_no_get_is_scanned_instead),
        TEST(a_get_takes_any_number_of_keys),
        TEST(ranges_are_scanned_in_turn_until_the_visitor_stops),
        TEST(a_range_shows_long_keys_with_one_beginning_in_order),
        TEST(many_logs_are_measured_at_once),
        TEST(a_full_store_refuses_messages_in_rows_as_it_does_appends),
        TEST(a_refused_write_leaves_no_trace),
        TEST(only_the_latest_epoch_may_write),
        TEST(an_owner_frozen_across_a_removal_and_a_new_making_cannot_write),
        TEST(a_lease_may_be_released_and_taken_within_one_commit),
        TEST(usage_grows_with_what_is_appended),
        TEST(writes_apply_in_order_and_a_refusal_spoils_no_other),
        TEST(reads_beside_commits_see_whole_writes_and_all_that_is_confirmed),
        TEST(random_writes_match_a_model_across_reopenings),
        TEST(a_log_may_begin_at_any_offset_once),
        TEST(each_log_and_table_is_listed_once),
        TEST(members_are_listed_by_id_until_they_leave_or_expire),
    };
    under_test = engine;
    return cmocka_run_group_tests_name("conformance", tests, NULL, NULL);
}
