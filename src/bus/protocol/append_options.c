#include "bus/protocol/append_options.h"

#include "base/options.h"
#include "bus/protocol/meta.h"

enum { ID = 5, DELAY, AT, SCHEDULE, LIFETIME, EXPECT, DELETES, POSITION_ONLY };

/* Thousands of years, yet no sum of a few such times overflows. */
#define LONGEST_MS (UINT64_C(1) << 48)

bsk_err bsk_append_options_check(const bsk_append_options *options) {
    if (options->id.size > BSK_ID_MAX)
        return bsk_fail(BSK_ETOOBIG, "an id is at most %d bytes, not %zu", BSK_ID_MAX,
                        options->id.size);
    if (options->delay_ms && options->at_ms)
        return bsk_fail(BSK_EINVAL, "a message has a delay or a due time, not both");
    if (options->expect && bsk_is_delayed(options))
        return bsk_fail(BSK_EINVAL, "a delayed message cannot expect an offset");
    if ((options->expect || options->deletes) && !options->key.size)
        return bsk_fail(BSK_EINVAL, "%s needs a key",
                        options->deletes ? "a deletion" : "expecting an offset");
    return options->schedule.size ? bsk_check_name("schedule's name", options->schedule) : BSK_OK;
}

uint8_t *bsk_append_options_put(uint8_t *out, const bsk_append_options *checked) {
    if (checked->id.size) out = bsk_put_bytes(out, ID, checked->id);
    if (checked->schedule.size) out = bsk_put_bytes(out, SCHEDULE, checked->schedule);
    out = bsk_put_number(out, DELAY, checked->delay_ms);
    out = bsk_put_number(out, AT, checked->at_ms);
    out = bsk_put_number(out, LIFETIME, checked->lifetime_ms);
    out = bsk_put_number(out, EXPECT, checked->expect);
    out = bsk_put_number(out, POSITION_ONLY, checked->position_only);
    return bsk_put_number(out, DELETES, checked->deletes);
}

bsk_append_options bsk_append_options_of(bsk_bytes meta) {
    bsk_append_options options = {0};
    bsk_reader reader = bsk_reader_of(meta);
    for (bsk_field field; bsk_read_field(&reader, &field);) {
        switch (field.number) {
        case BSK_META_KEY: options.key = field.bytes; break;
        case ID: options.id = field.bytes; break;
        case DELAY: options.delay_ms = BSK_MIN(field.value, LONGEST_MS); break;
        case AT: options.at_ms = BSK_MIN(field.value, LONGEST_MS); break;
        case SCHEDULE: options.schedule = field.bytes; break;
        case LIFETIME: options.lifetime_ms = BSK_MIN(field.value, LONGEST_MS); break;
        case EXPECT: options.expect = field.value; break;
        case DELETES: options.deletes = field.value; break;
        case POSITION_ONLY: options.position_only = field.value; break;
        default: break;
        }
    }
    return options;
}
