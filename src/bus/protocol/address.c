#include "bus/protocol/address.h"

#include <stdio.h>

#include "base/memory.h"

static const char *const prefixes[] = {
    [BSK_TOPIC] = "topic:", [BSK_QUEUE] = "queue:", [BSK_STREAM] = "stream:"};

/* Takes the next part off the front. After the last, rest->data is NULL. */
static bsk_bytes next_part(bsk_bytes *rest) {
    const char *start = rest->data, *dot = memchr(start, '.', rest->size);
    bsk_bytes part = {start, dot ? (size_t)(dot - start) : rest->size};
    *rest = dot ? (bsk_bytes){dot + 1, rest->size - part.size - 1} : (bsk_bytes){0};
    return part;
}

static bool is(bsk_bytes part, char wildcard) {
    return part.size == 1 && *(const char *)part.data == wildcard;
}

static const char *flaw_in_wildcards(bsk_bytes part, bool is_last) {
    if (is(part, '>')) return is_last ? NULL : "> can only be the last part";
    bool has_one = memchr(part.data, '*', part.size) || memchr(part.data, '>', part.size);
    return has_one && !is(part, '*') ? "* and > must be whole parts" : NULL;
}

static const char *flaw_in_name(bsk_parsed_address *address) {
    if (address->name.size == 0) return "it has no name after the colon";
    for (bsk_bytes rest = address->name; rest.data;) {
        bsk_bytes part = next_part(&rest);
        if (part.size == 0) return "it has an empty part";
        if (memchr(part.data, ' ', part.size)) return "it has a space";
        const char *flaw = flaw_in_wildcards(part, !rest.data);
        if (flaw) return flaw;
        address->pattern |= is(part, '*') || is(part, '>');
    }
    return NULL;
}

static const char *flaw_in_address(bsk_bytes text, bsk_parsed_address *out) {
    for (size_t kind = 0; kind < BSK_COUNT_OF(prefixes); kind++) {
        size_t length = strlen(prefixes[kind]);
        if (text.size < length || memcmp(text.data, prefixes[kind], length) != 0) continue;
        out->kind = (bsk_channel_kind)kind;
        out->name = (bsk_bytes){(const char *)text.data + length, text.size - length};
        return flaw_in_name(out);
    }
    return "it must begin with topic:, queue: or stream:";
}

bsk_err bsk_address_parse(bsk_bytes text, bool allow_pattern, bsk_parsed_address *out) {
    *out = (bsk_parsed_address){0};
    bsk_err err = bsk_check_name("address", text);
    if (err) return err;
    const char *flaw = flaw_in_address(text, out);
    if (!flaw && out->pattern && (!allow_pattern || out->kind != BSK_TOPIC))
        flaw = "only a topic's consumer can use a pattern";
    return flaw ? bsk_fail(BSK_EINVAL, "bad address '%.*s': %s", BSK_SHOW(text), flaw) : BSK_OK;
}

bsk_err bsk_address_check(const char *address, bool allow_pattern, bsk_channel_kind *kind) {
    bsk_parsed_address parsed;
    bsk_err err = bsk_address_parse(bsk_text(address), allow_pattern, &parsed);
    if (kind) *kind = parsed.kind;
    return err;
}

bsk_err bsk_check_part(const char *what, bsk_bytes name) {
    bsk_err err = bsk_check_name(what, name);
    for (const char *banned = ". *>"; !err && *banned; banned++)
        if (memchr(name.data, *banned, name.size))
            err = bsk_fail(BSK_EINVAL, "bad %s '%.*s': it has a dot, a space, * or >", what,
                           BSK_SHOW(name));
    return err;
}

bsk_err bsk_check_wildcards(bsk_bytes pattern) {
    bsk_err err = bsk_check_name("pattern", pattern);
    for (bsk_bytes rest = pattern; !err && rest.data;) {
        bsk_bytes part = next_part(&rest);
        const char *flaw = flaw_in_wildcards(part, !rest.data);
        if (flaw) err = bsk_fail(BSK_EINVAL, "bad pattern '%.*s': %s", BSK_SHOW(pattern), flaw);
    }
    return err;
}

/* A byte at a time, since a filter runs this on every message and most differ early. */
bool bsk_wildcards_match(bsk_bytes pattern, bsk_bytes text, bool is_pattern) {
    const char *wanted = pattern.data, *at = text.data, *end = at + text.size;
    for (size_t i = 0; i < pattern.size; i++) {
        if (wanted[i] == '>') return true;
        if (wanted[i] != '*') {
            if (at == end || *at++ != wanted[i]) return false;
        } else if (is_pattern && at < end && *at == '>') {
            return false;
        } else {
            while (at < end && *at != '.') at++;
        }
    }
    return at == end;
}

bool bsk_pattern_matches(bsk_bytes pattern, bsk_bytes name) {
    if (bsk_is_reserved(name) && !bsk_is_reserved(pattern)) return false;
    return name.data && bsk_wildcards_match(pattern, name, true);
}

bsk_bytes bsk_next_pattern(const char **list) {
    static const char space[] = " \t\r\n";
    const char *start = *list + strspn(*list, space);
    *list = start + strcspn(start, space);
    return (bsk_bytes){start, (size_t)(*list - start)};
}

static const char *flaw_in_pattern(bsk_bytes text, bool address, bsk_parsed_address *out) {
    *out = (bsk_parsed_address){.name = text};
    return address ? flaw_in_address(text, out) : flaw_in_name(out);
}

bsk_err bsk_patterns_check(const char *list, bool addresses) {
    for (bsk_bytes each; (each = bsk_next_pattern(&list)).size;) {
        bsk_err err = bsk_check_name("pattern", each);
        if (err) return err;
        const char *flaw = flaw_in_pattern(each, addresses, &(bsk_parsed_address){0});
        if (flaw) return bsk_fail(BSK_EINVAL, "bad pattern '%.*s': %s", BSK_SHOW(each), flaw);
    }
    return BSK_OK;
}

bool bsk_patterns_cover(const char *list, bool addresses, bsk_bytes subject) {
    bsk_parsed_address wanted, pattern;
    flaw_in_pattern(subject, addresses, &wanted);
    for (bsk_bytes each; (each = bsk_next_pattern(&list)).size;) {
        flaw_in_pattern(each, addresses, &pattern);
        if (pattern.kind == wanted.kind && bsk_pattern_matches(pattern.name, wanted.name))
            return true;
    }
    return false;
}

void bsk_dead_letter_address(bsk_bytes stream, bsk_bytes group,
                             char out[static BSK_DEAD_ADDRESS_SIZE]) {
    snprintf(out, BSK_DEAD_ADDRESS_SIZE, "%.*s.dead.%.*s", BSK_SHOW(stream), BSK_SHOW(group));
}
