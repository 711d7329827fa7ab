#include "support/check.h"

#include "effects/smtp_dialogue.h"

enum { MINUTE_MS = 60000, NOW_MS = 7 };

static void say(bsk_smtp_dialogue *dialogue, const char *command, const char *reply) {
    bsk_smtp_sent_command(dialogue, bsk_text(command), NOW_MS);
    if (reply) bsk_smtp_heard(dialogue, bsk_text(reply));
}

static void expect_wait(const bsk_smtp_dialogue *dialogue, int64_t end_ms, const char *text) {
    assert_ok(bsk_smtp_check_deadline(dialogue, end_ms - 1));
    assert_int_equal(bsk_smtp_check_deadline(dialogue, end_ms), BSK_ETIMEOUT);
    assert_string_equal(bsk_detail(), text);
}

static void each_step_has_the_timeout_of_rfc_5321(void **unused) {
    (void)unused;
    bsk_smtp_dialogue dialogue = bsk_smtp_dialogue_begin(30);
    say(&dialogue, "MAIL FROM:<a@b>\r\n", NULL);
    expect_wait(&dialogue, NOW_MS + 5 * MINUTE_MS, "waited 300 s for the reply to MAIL");
    say(&dialogue, "RCPT TO:<c@d>\r\n", NULL);
    expect_wait(&dialogue, NOW_MS + 5 * MINUTE_MS, "waited 300 s for the reply to RCPT");
    say(&dialogue, "DATA\r\n", NULL);
    expect_wait(&dialogue, NOW_MS + 2 * MINUTE_MS, "waited 120 s for the reply to DATA");
    bsk_smtp_sent_data(&dialogue, 10, 100);
    bsk_smtp_sent_data(&dialogue, 10, 200);
    bsk_smtp_sent_data(&dialogue, 0, 300);
    expect_wait(&dialogue, 200 + 3 * MINUTE_MS, "waited 180 s for room to send the message");
    bsk_smtp_sent_data(&dialogue, 10, 400);
    expect_wait(&dialogue, 400 + 10 * MINUTE_MS, "waited 600 s for the reply to the message");
}

static void only_a_5xx_to_the_mail_itself_is_a_refusal(void **unused) {
    (void)unused;
    bsk_smtp_dialogue dialogue = bsk_smtp_dialogue_begin(1);
    say(&dialogue, "AUTH PLAIN\r\n", "535 no\r\n");
    assert_false(bsk_smtp_is_refused(&dialogue));
    say(&dialogue, "RCPT TO:<c@d>\r\n", "450\r\n");
    assert_false(bsk_smtp_is_refused(&dialogue));
    say(&dialogue, "RCPT TO:<e@f>\r\n", "550-no such\r\n");
    bsk_smtp_heard(&dialogue, bsk_text("550 user\r\n"));
    say(&dialogue, "QUIT\r\n", "421 bye\r\n");
    assert_true(bsk_smtp_is_refused(&dialogue));
    assert_string_equal(dialogue.recipient, "<e@f>");
    assert_string_equal(dialogue.words, "no such user");
    for (int i = 0; i < 100; i++) {
        dialogue.step = BSK_SMTP_END;
        bsk_smtp_heard(&dialogue, bsk_text("554-and more\r\n"));
    }
    assert_int_equal(strlen(dialogue.words), sizeof dialogue.words - 1);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_step_has_the_timeout_of_rfc_5321),
        cmocka_unit_test(only_a_5xx_to_the_mail_itself_is_a_refusal),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
