/* Addresses and patterns. The input is three of them, on a line each. The same lines are also a
 * filter's pattern for keys, a key, a pattern for types and a type. */
#include "bus/protocol/address.h"
#include "bus/protocol/filter.h"
#include "bus/protocol/meta.h"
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

/* The same rule a part at a time, since the parts of a key may be empty or hold any character. */
static bool filter_covers(char *pattern, char *text) {
    if (!*text) return false;
    while (pattern && text) {
        const char *wanted = strsep(&pattern, "."), *part = strsep(&text, ".");
        if (strcmp(wanted, ">") == 0) return true;
        if (strcmp(wanted, "*") != 0 && strcmp(wanted, part) != 0) return false;
    }
    return !pattern && !text;
}

/* An empty line gives no pattern. */
static void check_filter(char *rest) {
    char *lines[4];
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        lines[i] = scratch_text(bsk_text(strsep(&rest, "\n")));
    bsk_filter *filter = WIRE(Filter, filter, .n_keys = *lines[0] != 0,
                              .keys = (ProtobufCBinaryData[]){bsk_to_proto(bsk_text(lines[0]))},
                              .n_types = *lines[2] != 0,
                              .types = (ProtobufCBinaryData[]){bsk_to_proto(bsk_text(lines[2]))});
    bsk_meta meta = {.key = bsk_text(lines[1]), .type = bsk_text(lines[3])};
    size_t size;
    if (bsk_filter_check(filter) || bsk_meta_measure(&meta, &size)) return;
    assert_ok(bsk_filter_check_same(filter, filter));
    assert_int_equal(!bsk_filter_check_same(filter, NULL), !filter->n_keys && !filter->n_types);
    uint8_t *encoded = scratch(size);
    bsk_meta_put(encoded, &meta);
    bool passes = bsk_filter_passes(filter, (bsk_bytes){encoded, size});
    assert_int_equal(passes, (!filter->n_keys || filter_covers(lines[0], lines[1])) &&
                                 (!filter->n_types || filter_covers(lines[2], lines[3])));
}

static void run(bsk_bytes input) {
    check_filter(scratch_text(input));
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
    offer(bsk_text("a.*..>\na.b c..*\nOrder.*\nOrder."));
    offer(bsk_text("topic:>\ntopic:@a.*\ntopic:@a.b"));
    offer(bsk_text("topic:a.>\ntopic:a.*.c\ntopic:a.b.c"));
}

const fuzz_target the_target = {run, seed, .reached = &saw_chain};
