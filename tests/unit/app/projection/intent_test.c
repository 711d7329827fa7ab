/* What a projector may declare, in sync and async projectors alike. An event's amount picks what
 * it does after a first, harmless intent; it pays no heed to any failure. */
#include "support/bank.h"

enum { MAX_INTENTS = 5 };

typedef enum {
    WELL = 1,
    UNKNOWN_STORAGE,
    UNKNOWN_SOURCE,
    TOO_MANY,
    ANOTHERS_VIEW,
    ADD_TO_ANOTHERS,
    UNKNOWN_KIND,
    CREATE_TWICE,
    UPDATE_NOTHING,
    LONG_KEY,
    NOT_A_NUMBER,
    ADD_TO_TEXT,
    OVERFLOW,
    BAD_ADDRESS,
    VETOED,
    SPOILED,
    DEEDS
} deed;

static const struct {
    bsk_err code;
    const char *cause, *sync_cause;
} flaws[DEEDS] = {
    [UNKNOWN_STORAGE] = {BSK_EINVAL, "there is no storage named 'nowhere'", NULL},
    [UNKNOWN_SOURCE] = {BSK_EINVAL, "there is no storage named 'nowhere'", NULL},
    [TOO_MANY] = {BSK_ETOOBIG, "too many intents: the limit is 5", NULL},
    [ANOTHERS_VIEW] = {BSK_EDENIED, "view other belongs to projector other", NULL},
    [ADD_TO_ANOTHERS] = {BSK_EDENIED, "can add only to its own rows, not to other", NULL},
    [UNKNOWN_KIND] = {BSK_EINVAL, "no such kind of intent", NULL},
    [CREATE_TWICE] = {BSK_EEXISTS, "rows already has a row 'first'", NULL},
    [UPDATE_NOTHING] = {BSK_ENOTFOUND, "rows has no row 'first'", NULL},
    [LONG_KEY] = {BSK_ETOOBIG, "at most 1 KiB", NULL},
    [NOT_A_NUMBER] = {BSK_EINVAL, "must be a decimal number", NULL},
    [ADD_TO_TEXT] = {BSK_EINVAL, "row 'first' of rows is not a number", NULL},
    [OVERFLOW] = {BSK_ETOOBIG, "would overflow", NULL},
    [BAD_ADDRESS] = {BSK_EINVAL, "address", "cannot use 'bus', which is external"},
    [VETOED] = {BSK_EINVAL, "vetoed", "cannot use 'outside', which is external"},
    [SPOILED] = {BSK_ENET, "my own reason", NULL},
};

static void behave(bsk_storages *state, bsk_intents *to) {
    bsk_bytes value, key = bsk_text("k");
    bsk_intend(to, BSK_CREATE, BSK_RECORDS, key, bsk_text("old"));
    bsk_intend(to, BSK_UPDATE, BSK_RECORDS, key, bsk_text("new"));
    bsk_get(state, BSK_RECORDS, key, &value);
    bsk_intend(to, BSK_DELETE, BSK_RECORDS, key, key);
    if (bsk_get(state, BSK_RECORDS, key, &key) == BSK_ENOTFOUND)
        bsk_intend(to, BSK_PUT, "rows", bsk_text("read"), value);
}

static bsk_err project(void *user, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)user;
    static const char long_key[1025];
    bsk_bytes first = bsk_text("first"), one = bsk_text("1");
    bsk_intend(to, BSK_PUT, "rows", first, one);
    switch (cents_of(event)) {
    case WELL: behave(state, to); break;
    case UNKNOWN_STORAGE: bsk_intend(to, BSK_PUT, "nowhere", first, one); break;
    case UNKNOWN_SOURCE: bsk_get(state, "nowhere", first, &one); break;
    case TOO_MANY:
        for (int i = 0; i < MAX_INTENTS; i++) bsk_intend_add(to, "counts", first, 1);
        break;
    case ANOTHERS_VIEW: bsk_intend(to, BSK_PUT, "other", first, one); break;
    case ADD_TO_ANOTHERS: bsk_intend_add(to, "other", first, 1); break;
    case UNKNOWN_KIND: bsk_intend(to, BSK_DELETE + 1, "rows", first, one); break;
    case CREATE_TWICE: bsk_intend(to, BSK_CREATE, "rows", first, one); break;
    case UPDATE_NOTHING:
        bsk_intend(to, BSK_DELETE, "rows", first, one);
        bsk_intend(to, BSK_UPDATE, "rows", first, one);
        break;
    case LONG_KEY: bsk_intend(to, BSK_PUT, "rows", (bsk_bytes){long_key, 1025}, one); break;
    case NOT_A_NUMBER: bsk_intend(to, BSK_PUT, "counts", first, first); break;
    case ADD_TO_TEXT:
        bsk_intend(to, BSK_PUT, "rows", first, first);
        bsk_intend_add(to, "rows", first, 1);
        break;
    case OVERFLOW: bsk_intend_add(to, "rows", first, INT64_MAX); break;
    case BAD_ADDRESS: bsk_intend_publish(to, "nowhere", one, NULL); break;
    case VETOED:
        bsk_intend(to, BSK_PUT, "outside", first, one);
        bsk_intend(to, BSK_DELETE, "outside", first, one);
        break;
    default: bsk_spoil(to, bsk_fail(BSK_ENET, "my own reason"));
    }
    return BSK_OK;
}

static atomic_int carried_out;

static bsk_err carry_out(const bsk_storage *self, const bsk_intent *intent) {
    (void)self, (void)intent;
    carried_out++;
    return BSK_OK;
}

static bsk_err veto_deletes(const bsk_storage *self, const bsk_intent *intent) {
    (void)self;
    return intent->kind == BSK_DELETE ? bsk_fail(BSK_EINVAL, "vetoed") : BSK_OK;
}

static test_bank *open_with(world *w, bool sync) {
    static const bsk_storage outside = {sizeof outside, "outside", carry_out, veto_deletes, NULL};
    return bank_open(
        w, .storages = BSK_LIST(bsk_storage, &outside),
        .views = VIEWS(VIEW("rows", .projector = "p"), VIEW("counts", BSK_COUNT, .projector = "p"),
                       VIEW("other", .fold = BSK_COUNT)),
        .projectors =
            PROJECTORS(PROJECTOR("p", project, INTAKE(.sync = sync), .max_intents = MAX_INTENTS)));
}

static void expect_nothing_applied(test_bank *bank) {
    expect_rows(bank, "rows", "");
    expect_rows(bank, "counts", "");
    assert_int_equal(carried_out, 0);
}

static void a_bad_intent_refuses_its_command(void **state) {
    test_bank *bank = open_with(*state, true);
    for (deed what = WELL + 1; what < DEEDS; what++) {
        assert_err(try_transfer(bank, "ada", (transfer){what, 0}, NULL, NULL), flaws[what].code);
        assert_contains(bsk_detail(),
                        flaws[what].sync_cause ? flaws[what].sync_cause : flaws[what].cause);
    }
    expect_nothing_applied(bank);
    assert_int_equal(deposit(bank, "ada", WELL).version, 1);
    expect_rows(bank, "rows", "first=1 read=new");
}

static void a_bad_intent_stalls_its_async_projector(void **state) {
    test_bank *bank = open_with(*state, false);
    for (deed what = WELL + 1; what < DEEDS; what++) {
        uint64_t offset = deposit(bank, "ada", what).position.offset - 1;
        bsk_projection_status status = await_stuck(bank, "p");
        assert_err(status.error, flaws[what].code);
        assert_contains(status.error_text, flaws[what].cause);
        assert_ok(bsk_projection_skip(bank->app, "p", 0, offset, PATIENCE_MS));
        await_caught_up(bank, "p");
    }
    expect_nothing_applied(bank);
    deposit(bank, "ada", WELL);
    await_rows(bank, "rows", "first=1 read=new");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_bad_intent_refuses_its_command),
        cmocka_unit_test(a_bad_intent_stalls_its_async_projector),
    };
    return RUN_IN(THROUGH_HUB | IN_PROCESS, tests);
}
