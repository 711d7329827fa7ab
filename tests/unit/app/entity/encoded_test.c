/* Commands and states as a type's name and bytes, from this process and from another node. */
#include "support/bank.h"

static bsk_err send_bytes(test_bank *bank, const char *type, bsk_bytes payload, bsk_receipt *out) {
    return bsk_command_encoded(bank->app, "account", "ada", (bsk_encoded){type, payload},
                               COMMAND_WITH(.id = "once"), PATIENCE_MS, out);
}

static void an_encoded_command_is_checked_and_applied_once(void **state) {
    test_bank *bank = plain_bank(*state);
    bsk_bytes twice_five = {&(transfer){5, 1}, sizeof(transfer)};
    bsk_receipt receipt;
    assert_refusal(send_bytes(bank, NULL, twice_five, &receipt), BSK_EINVAL, "type is empty");
    assert_int_equal(receipt.refusal, BSK_EINVAL);
    assert_refusal(send_bytes(bank, "moved", twice_five, NULL), BSK_EBADMSG, "no command moved");
    assert_refusal(send_bytes(bank, "transfer", (bsk_bytes){0}, NULL), BSK_EBADMSG, "wrong size");
    for (int again = 0; again < 2; again++) {
        assert_ok(send_bytes(bank, "transfer", twice_five, &receipt));
        assert_int_equal(receipt.version, 2);
        assert_int_equal(receipt.duplicate, again);
    }
    expect_balance(bank, "ada", 10, 2);
}

static void expect_encoded(test_bank *bank, const bsk_as_of *as_of, int64_t cents,
                           uint64_t version) {
    bsk_encoded_state *found;
    assert_ok(bsk_read_entity_encoded(bank->app, "account", "ada", as_of, PATIENCE_MS, &found));
    assert_string_equal(found->state.type, "balance");
    assert_true(bsk_bytes_equal(found->state.payload, (bsk_bytes){&cents, sizeof cents}));
    assert_int_equal(found->version, version);
    assert_int_equal(found->time_ns > 0, version > 0);
    bsk_release(found);
}

static void a_state_is_read_without_its_type(void **state) {
    test_bank *bank = plain_bank(*state);
    expect_encoded(bank, NULL, 0, 0);
    deposit(bank, "ada", 5);
    deposit(bank, "ada", 7);
    expect_encoded(bank, NULL, 12, 2);
    expect_encoded(bank, AT_VERSION(1), 5, 1);
    assert_err(bsk_read_entity_encoded(bank->app, "account", "ada", AT_VERSION(3), PATIENCE_MS,
                                       &(bsk_encoded_state *){NULL}),
               BSK_ENOTFOUND);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_encoded_command_is_checked_and_applied_once),
        cmocka_unit_test(a_state_is_read_without_its_type),
    };
    return RUN_IN_EVERY_SETTING(tests);
}
