/* Parsing addresses, and matching patterns. */
#include "bus/protocol/address.h"
#include "support/check.h"
#include "support/seed.h"

#include <regex.h>

static void good_addresses_give_their_kind(void **state) {
    (void)state;
    static const struct {
        const char *text;
        bsk_channel_kind kind;
    } cases[] = {{"topic:a", BSK_TOPIC},
                 {"queue:a.b-c_d:e", BSK_QUEUE},
                 {"stream:größe.日本", BSK_STREAM},
                 {"queue:topic:a", BSK_QUEUE}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_channel_kind kind;
        assert_ok(bsk_address_check(cases[i].text, false, &kind));
        assert_int_equal(kind, cases[i].kind);
    }
}

static void bad_addresses_say_why_in_one_line(void **state) {
    (void)state;
    static const struct {
        const char *text, *why;
    } cases[] = {{"", "address"},
                 {"orders", "must begin with"},
                 {"Topic:a", "must begin with"},
                 {"topic:", "no name"},
                 {"topic:.a", "empty part"},
                 {"topic:a.", "empty part"},
                 {"topic:a..b", "empty part"},
                 {"topic:a b", "space"},
                 {"topic:a\nb", "control"},
                 {"topic:\xff", "UTF-8"},
                 {"topic:>.a", "last part"},
                 {"topic:a*", "whole parts"},
                 {"topic:>>", "whole parts"},
                 {"queue:*", "pattern"},
                 {"stream:a.>", "pattern"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_err(bsk_address_check(cases[i].text, true, NULL), BSK_EINVAL);
        assert_contains(bsk_detail(), cases[i].why);
        assert_null(strchr(bsk_detail(), '\n'));
    }
    assert_ok(bsk_address_check("topic:*.a.>", true, NULL));
    assert_err(bsk_address_check("topic:*.a.>", false, NULL), BSK_EINVAL);
}

static void an_address_is_at_most_255_bytes(void **state) {
    (void)state;
    char text[257] = "queue:";
    memset(text + strlen(text), 'a', 255 - strlen(text));
    assert_ok(bsk_address_check(text, false, NULL));
    text[255] = 'a';
    assert_err(bsk_address_check(text, false, NULL), BSK_EINVAL);
}

enum { TEXT_MAX = 64 };

static void append(char *text, const char *more) {
    strncat(text, more, TEXT_MAX - strlen(text) - 1);
}

/* Makes a random name, or pattern, and the regular expression that means the same. */
static void draw(dice *d, bool wild, char *text, char *expression) {
    static const char *const parts[][2] = {
        {"a", "a"}, {"b", "b"}, {"ab", "ab"}, {"*", "[^.]+"}, {">", ".+"}};
    append(expression, "^");
    for (uint32_t left = 1 + dice_roll(d, 3); left > 0; left--) {
        uint32_t choice = dice_roll(d, !wild ? 3 : left == 1 ? 5 : 4);
        append(text, parts[choice][0]);
        append(text, left > 1 ? "." : "");
        append(expression, parts[choice][1]);
        append(expression, left > 1 ? "[.]" : "$");
    }
}

static void patterns_match_as_regular_expressions_do(void **state) {
    (void)state;
    dice d = {test_seed()};
    for (int i = 0; i < 2000; i++) {
        char pattern[TEXT_MAX] = "", name[TEXT_MAX] = "", expression[TEXT_MAX] = "";
        draw(&d, true, pattern, expression);
        draw(&d, false, name, (char[TEXT_MAX]){0});
        regex_t model;
        assert_int_equal(regcomp(&model, expression, REG_EXTENDED | REG_NOSUB), 0);
        bool wanted = regexec(&model, name, 0, NULL, 0) == 0;
        regfree(&model);
        if (bsk_pattern_matches(bsk_text(pattern), bsk_text(name)) != wanted)
            fail_at(HERE, "%s %s match %s", pattern, wanted ? "should" : "should not", name);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(good_addresses_give_their_kind),
        cmocka_unit_test(bad_addresses_say_why_in_one_line),
        cmocka_unit_test(an_address_is_at_most_255_bytes),
        cmocka_unit_test(patterns_match_as_regular_expressions_do),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
