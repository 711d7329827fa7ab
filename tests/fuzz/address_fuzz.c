/* Addresses and patterns. The input is three of them, on a line each. */
#include "bus/protocol/address.h"
#include "fuzz/driver/fuzz.h"

enum { LINES = 3 };

static bool saw_chain;

/* The rule of docs/guide/bus.md, a character at a time. */
static bool covers(const char *pattern, const char *name) {
    if (*pattern == '>') return *name;
    if (*pattern == '*')
        return *name && *name != '>' && covers(pattern + 1, name + strcspn(name, "."));
    return *pattern == *name && (!*name || covers(pattern + 1, name + 1));
}

static bool parse(const char *text, bsk_parsed_address *out) {
    bsk_err err = bsk_address_parse(bsk_text(text), true, out);
    assert_int_equal(bsk_address_check(text, false, NULL) == BSK_OK, !err && !out->pattern);
    if (err) {
        assert_int_equal(err, BSK_EINVAL);
        return false;
    }
    assert_true(strlen(text) <= BSK_ADDRESS_MAX && bsk_is_utf8(bsk_text(text)));
    assert_int_equal(out->pattern, strpbrk(text, "*>") != NULL);
    assert_ok(bsk_patterns_check(text, true));
    assert_true(bsk_patterns_cover(text, true, bsk_text(text)));
    return true;
}

static bool matches(const bsk_parsed_address *pattern, const bsk_parsed_address *name) {
    bool hidden = bsk_is_reserved(name->name) && !bsk_is_reserved(pattern->name);
    bool wanted = !hidden && covers(pattern->name.data, name->name.data);
    assert_int_equal(bsk_pattern_matches(pattern->name, name->name), wanted);
    return wanted;
}

static void run(bsk_bytes input) {
    bsk_parsed_address each[LINES];
    bsk_address_parse(input, true, each);
    bsk_check_part("group", input);
    char *rest = scratch_text(input);
    for (int addresses = 0; addresses < 2; addresses++)
        if (!bsk_patterns_check(rest, addresses))
            bsk_patterns_cover(rest, addresses, bsk_text(addresses ? "topic:a.b" : "a.b"));
    for (int i = 0; i < LINES; i++)
        if (!rest || !parse(scratch_text(bsk_text(strsep(&rest, "\n"))), &each[i])) return;
    /* Rights rest on this: what lies within a pattern that lies within a grant, lies within it. */
    if (!matches(&each[0], &each[1]) || !matches(&each[1], &each[2])) return;
    saw_chain = true;
    assert_true(matches(&each[0], &each[2]));
}

static void seed(void (*offer)(bsk_bytes)) {
    offer(bsk_text("queue:jobs\nstream:@bank.0\ntopic:größe"));
    offer(bsk_text("topic:>\ntopic:@a.*\ntopic:@a.b"));
    offer(bsk_text("topic:a.>\ntopic:a.*.c\ntopic:a.b.c"));
}

const fuzz_target the_target = {run, seed, .reached = &saw_chain};
