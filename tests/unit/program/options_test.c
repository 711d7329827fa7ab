#include "program/options.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

typedef struct {
    bool quiet;
    const char *inner_key;
    const char *outer_key;
    text_list tags;
    uint64_t jobs;
    int64_t wait_ms;
    text_list operands;
} results;

static results got;

static const option inner[] = {
    {"quiet", NULL, "", .flag = &got.quiet, .letter = 'q'},
    {"key", "K", "", .text = &got.inner_key},
    {"tag", "T", "", .list = &got.tags},
    {"jobs", "N", "", .count = &got.jobs, .max = 8, .letter = 'j'},
    {"wait", "D", "", .ms = &got.wait_ms, .zero = true, .forever = true},
    {0},
};
static const option outer[] = {{"key", "FILE", "", .text = &got.outer_key}, {0}};
static const option_group groups[] = {{NULL, inner}, {NULL, outer}, {0}};

static int forget(void **unused) {
    (void)unused;
    options_free(groups);
    free(got.operands.items);
    got = (results){0};
    return 0;
}

static bsk_err parse_words(option_placement placement, char **argv) {
    int argc = 0;
    while (argv[argc]) argc++;
    forget(NULL);
    return options_parse(argc, argv, groups, placement, &got.operands);
}

#define PARSE(placement, ...) parse_words(placement, (char *[]){"name", __VA_ARGS__, NULL})

static void options_mix_with_operands_until_two_dashes(void **unused) {
    (void)unused;
    assert_int_equal(PARSE(OPTIONS_ANYWHERE, "a", "-qj4", "--tag=x", "", "--tag", "y", "--", "-j"),
                     BSK_OK);
    assert_true(got.quiet);
    assert_int_equal(got.jobs, 4);
    assert_int_equal(got.tags.count, 2);
    assert_string_equal(got.tags.items[1], "y");
    assert_int_equal(got.operands.count, 3);
    assert_string_equal(got.operands.items[1], "");
    assert_string_equal(got.operands.items[2], "-j");
    assert_null(got.operands.items[3]);
}

static void leading_options_end_at_the_first_operand(void **unused) {
    (void)unused;
    assert_int_equal(PARSE(OPTIONS_FIRST, "-j", "2", "command", "-q"), BSK_OK);
    assert_int_equal(got.jobs, 2);
    assert_false(got.quiet);
    assert_int_equal(got.operands.count, 2);
}

static void the_earlier_group_has_a_shared_name(void **unused) {
    (void)unused;
    assert_int_equal(PARSE(OPTIONS_ANYWHERE, "--key", "k"), BSK_OK);
    assert_string_equal(got.inner_key, "k");
    assert_null(got.outer_key);
}

static void the_extremes_of_a_duration_get_their_names(void **unused) {
    (void)unused;
    assert_int_equal(PARSE(OPTIONS_ANYWHERE, "--wait", "0s"), BSK_OK);
    assert_int_equal(got.wait_ms, BSK_NONE);
    assert_int_equal(PARSE(OPTIONS_ANYWHERE, "--wait", "forever"), BSK_OK);
    assert_int_equal(got.wait_ms, BSK_FOREVER);
}

static void wrong_usage_names_the_option(void **unused) {
    (void)unused;
    static char *const cases[][2] = {
        {"--jobs=0", "--jobs: must be more than 0"},
        {"--jobs=9", "--jobs: must be at most 8"},
        {"-j", "--jobs needs a value: N"},
        {"--wait", "--wait needs a value: D"},
        {"--quiet=yes", "--quiet takes no value"},
        {"--loud", "unknown option '--loud'; see --help"},
        {"-xq", "unknown option '-xq'; see --help"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        assert_int_equal(PARSE(OPTIONS_ANYWHERE, "operand", cases[i][0]), BSK_EINVAL);
        assert_string_equal(bsk_detail(), cases[i][1]);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(options_mix_with_operands_until_two_dashes),
        cmocka_unit_test(leading_options_end_at_the_first_operand),
        cmocka_unit_test(the_earlier_group_has_a_shared_name),
        cmocka_unit_test(the_extremes_of_a_duration_get_their_names),
        cmocka_unit_test(wrong_usage_names_the_option),
    };
    return cmocka_run_group_tests(tests, NULL, forget);
}
