#include "program/place.h"

#include "program/times.h"
#include "program/units.h"

bsk_err parse_place(const char *option_name, const char *text, bsk_from *kind, uint64_t *offset,
                    int64_t *time_ns) {
    if (strcmp(text, "start") == 0) *kind = BSK_FROM_START;
    else if (strcmp(text, "end") == 0) *kind = BSK_FROM_END;
    else if (!parse_count(text, offset)) *kind = BSK_FROM_OFFSET;
    else if (!parse_time_ns(text, time_ns)) *kind = BSK_FROM_TIME;
    else
        return bsk_fail(BSK_EINVAL,
                        "%s: '%s' is not start, end, an offset, or a time such as "
                        "2024-06-01T12:00:00Z",
                        option_name, text);
    return BSK_OK;
}

bsk_err parse_start(const char *option_name, const char *text, bsk_consumer_options *out) {
    out->from = BSK_FROM_LATEST;
    if (strcmp(text, "latest") == 0) return BSK_OK;
    return parse_place(option_name, text, &out->from, &out->from_offset, &out->from_time_ns);
}
