#include "program/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define DIGITS "0123456789"
#define MS UINT64_C(1000)
#define SECOND (1000 * MS)

enum { MAX_DECIMALS = 6 };

typedef struct {
    const char *name;
    uint64_t factor;
} unit;

/* Printing takes the first unit that fits. */
typedef struct {
    const char *what;
    const char *smallest;
    uint64_t max;
    unit units[12];
} measure;

static const measure counts = {"a whole number", "1", INT64_MAX, {{"", 1}}};

static const measure durations = {
    "a duration, such as 500ms, 2s or 7d",
    "1us",
    SECOND * 86400 * 36500, /* a century, so that a deadline in nanoseconds fits 63 bits */
    {{"d", 86400 * SECOND},
     {"h", 3600 * SECOND},
     {"m", 60 * SECOND},
     {"min", 60 * SECOND},
     {"s", SECOND},
     {"ms", MS},
     {"us", 1}},
};

static const measure sizes = {
    "a size, such as 512, 64KiB or 10GB",
    "1B",
    INT64_MAX,
    {{"TiB", 1024 * GIB},
     {"TB", 1000000000000},
     {"GiB", GIB},
     {"GB", 1000000000},
     {"MiB", MIB},
     {"MB", 1000000},
     {"KiB", KIB},
     {"kB", 1000},
     {"KB", 1000},
     {"B", 1},
     {"", 1}},
};

static uint64_t factor_of(const measure *kind, const char *name) {
    for (const unit *each = kind->units; each->name; each++)
        if (strcmp(each->name, name) == 0) return each->factor;
    return 0;
}

/* UINT64_MAX if they overflow. */
static uint64_t value_of(const char *digits, size_t count) {
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++) {
        if (value >= UINT64_MAX / 10) return UINT64_MAX;
        value = value * 10 + (uint64_t)(digits[i] - '0');
    }
    return value;
}

static bsk_err parse(const measure *kind, const char *text, uint64_t *out) {
    size_t digits = strspn(text, DIGITS);
    /* A count has no decimals: 1.000 is a thousand to many people. */
    const char *point = text + digits;
    size_t decimals = *point == '.' && kind != &counts ? strspn(point + 1, DIGITS) : 0;
    const char *name = decimals ? point + 1 + decimals : point;
    uint64_t factor = strcmp(text, "0") == 0 ? 1 : factor_of(kind, name + (*name == ' '));
    if (!digits || !factor || decimals > MAX_DECIMALS || (decimals && !*name))
        return bsk_fail(BSK_EINVAL, "'%s' is not %s", text, kind->what);

    uint64_t scale = 1;
    for (size_t i = 0; i < decimals; i++) scale *= 10;
    uint64_t whole = value_of(text, digits);
    uint64_t fraction = value_of(point + 1, decimals) * factor;
    if (fraction % scale)
        return bsk_fail(BSK_EINVAL, "'%s' is not a multiple of %s", text, kind->smallest);
    if (whole > (kind->max - fraction / scale) / factor)
        return bsk_fail(BSK_EINVAL, "'%s' is too large", text);
    *out = whole * factor + fraction / scale;
    return BSK_OK;
}

bsk_err parse_count(const char *text, uint64_t *out) {
    return parse(&counts, text, out);
}

bsk_err parse_size(const char *text, uint64_t *out) {
    return parse(&sizes, text, out);
}

bsk_err parse_duration_us(const char *text, int64_t *out) {
    uint64_t us = 0;
    bsk_err err = parse(&durations, text, &us);
    if (!err) *out = (int64_t)us;
    return err;
}

bsk_err parse_duration_ms(const char *text, int64_t *out) {
    uint64_t us = 0;
    bsk_err err = parse(&durations, text, &us);
    if (err) return err;
    if (us % MS) return bsk_fail(BSK_EINVAL, "'%s' is not a multiple of 1ms", text);
    *out = (int64_t)(us / MS);
    return BSK_OK;
}

static quantity_text print(const measure *kind, uint64_t value) {
    quantity_text out = {"0"};
    if (!value) return out;
    const unit *fit = kind->units;
    while (value % fit->factor) fit++;
    snprintf(out.text, sizeof out.text, "%" PRIu64 "%s", value / fit->factor, fit->name);
    return out;
}

quantity_text print_duration(int64_t ms) {
    return print(&durations, (uint64_t)ms * MS);
}

quantity_text print_size(uint64_t bytes) {
    return print(&sizes, bytes);
}
