#include "bus/protocol/filter.h"

#include "actor/internal.h"
#include "base/wire.h"
#include "bus/protocol/address.h"
#include "bus/protocol/meta.h"
#include <stdio.h>

static BSK_PROTO_MESSAGE(bsk_filter, busker__v1__filter);

static const bsk_filter no_filter = BUSKER__V1__FILTER__INIT;

static bsk_err check_patterns(const ProtobufCBinaryData *patterns, size_t count) {
    if (count > BSK_FILTER_PATTERNS_MAX)
        return bsk_fail(BSK_ETOOBIG, "a filter has at most %d patterns for keys, and %d for types",
                        BSK_FILTER_PATTERNS_MAX, BSK_FILTER_PATTERNS_MAX);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err = bsk_check_wildcards(bsk_from_proto(patterns[i]));
    return err;
}

bsk_err bsk_filter_check(const bsk_filter *filter) {
    if (!filter) return BSK_OK;
    bsk_err err = check_patterns(filter->keys, filter->n_keys);
    return err ? err : check_patterns(filter->types, filter->n_types);
}

bsk_err bsk_filter_copy(const bsk_allocator *mem, const bsk_filter *filter, bsk_filter **out) {
    *out = NULL;
    if (!filter || !(filter->n_keys || filter->n_types)) return BSK_OK;
    void *copy = NULL;
    bsk_err err = bsk_filter_check(filter);
    if (!err) err = bsk_shared_new(mem, BSK_MSG(bsk_filter, filter), &copy);
    *out = copy;
    return err;
}

static bool any_matches(const ProtobufCBinaryData *patterns, size_t count, bsk_bytes text) {
    for (size_t i = 0; text.size && i < count; i++)
        if (bsk_wildcards_match(bsk_from_proto(patterns[i]), text, false)) return true;
    return count == 0;
}

bool bsk_filter_passes(const bsk_filter *filter, bsk_bytes meta) {
    if (!filter) return true;
    bsk_bytes key = {0}, type = {0};
    bsk_reader reader = bsk_reader_of(meta);
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        if (field.number == BSK_META_KEY) key = field.bytes;
        else if (field.number == BSK_META_TYPE) type = field.bytes;
    }
    return any_matches(filter->keys, filter->n_keys, key) &&
           any_matches(filter->types, filter->n_types, type);
}

static bool all_among(const ProtobufCBinaryData *some, size_t count, const ProtobufCBinaryData *all,
                      size_t all_count) {
    for (size_t i = 0; i < count; i++) {
        size_t k = 0;
        while (k < all_count && !bsk_bytes_equal(bsk_from_proto(some[i]), bsk_from_proto(all[k])))
            k++;
        if (k == all_count) return false;
    }
    return true;
}

static bool includes(const bsk_filter *whole, const bsk_filter *part) {
    return all_among(part->keys, part->n_keys, whole->keys, whole->n_keys) &&
           all_among(part->types, part->n_types, whole->types, whole->n_types);
}

static void describe(char text[static BSK_TEXT_MAX], const char *what,
                     const ProtobufCBinaryData *patterns, size_t count) {
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(text);
        snprintf(text + length, BSK_TEXT_MAX - length, "%s%s '%.*s'", length ? ", " : "", what,
                 BSK_SHOW(bsk_from_proto(patterns[i])));
    }
}

bsk_err bsk_filter_check_same(const bsk_filter *groups, const bsk_filter *given) {
    groups = BSK_OR(groups, &no_filter);
    given = BSK_OR(given, &no_filter);
    if (includes(groups, given) && includes(given, groups)) return BSK_OK;
    char text[BSK_TEXT_MAX] = "";
    describe(text, "key", groups->keys, groups->n_keys);
    describe(text, "type", groups->types, groups->n_types);
    return *text ? bsk_fail(BSK_EINVAL, "the group was made with another filter: %s", text)
                 : bsk_fail(BSK_EINVAL, "the group was made with no filter");
}
