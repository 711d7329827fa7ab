#include "program/times.h"

#include <ctype.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <time.h>

#define NS_PER_SECOND INT64_C(1000000000)
#define TWO "[0-9][0-9]"

/* strptime alone would take 2024-6-1, and a zone such as +2. */
static bool has_shape(const char *text, const char *pattern) {
    return fnmatch(pattern, text, 0) == 0;
}

static const char *read_fraction(const char *text, int64_t *ns) {
    if (*text != '.' || !isdigit((unsigned char)text[1])) return text;
    int64_t worth = NS_PER_SECOND / 10;
    for (text++; isdigit((unsigned char)*text); text++, worth /= 10) *ns += (*text - '0') * worth;
    return text;
}

static bool read_zone(const char *text, int64_t *seconds_east) {
    struct tm zone = {0};
    if (has_shape(text, "[Zz]")) return true;
    if (!has_shape(text, "[+-]" TWO ":[0-5][0-9]") || !strptime(text + 1, "%H:%M", &zone))
        return false;
    *seconds_east = (*text == '-' ? -60 : 60) * (zone.tm_hour * INT64_C(60) + zone.tm_min);
    return true;
}

static bool read_time(const char *text, int64_t *seconds, int64_t *ns) {
    struct tm fields = {0};
    int64_t seconds_east = 0;
    if (!has_shape(text, TWO TWO "-" TWO "-" TWO "[Tt ]" TWO ":" TWO ":" TWO "*")) return false;
    text = strptime(text, "%Y-%m-%d", &fields);
    if (text) text = has_shape(text, "[Tt ]*") ? strptime(text + 1, "%T", &fields) : NULL;
    if (!text || !read_zone(read_fraction(text, ns), &seconds_east)) return false;
    int day = fields.tm_mday, second = fields.tm_sec;
    fields.tm_sec = 0; /* so that a leap second does not move the day */
    *seconds = timegm(&fields) + second - seconds_east;
    return fields.tm_mday == day && second <= 60;
}

bsk_err parse_time_ns(const char *text, int64_t *out) {
    int64_t seconds = 0, ns = 0;
    if (!read_time(text, &seconds, &ns))
        return bsk_fail(BSK_EINVAL, "'%s' is not a time, such as 2024-06-01T12:00:00Z", text);
    if (__builtin_mul_overflow(seconds, NS_PER_SECOND, out) ||
        __builtin_add_overflow(*out, ns, out))
        *out = seconds < 0 ? INT64_MIN : INT64_MAX;
    return BSK_OK;
}

int64_t time_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}

time_text print_time(int64_t ns) {
    time_text out;
    struct tm utc;
    int64_t fraction = ns % NS_PER_SECOND;
    time_t seconds = ns / NS_PER_SECOND - (fraction < 0);
    size_t size = strftime(out.text, sizeof out.text, "%FT%T", gmtime_r(&seconds, &utc));
    snprintf(out.text + size, sizeof out.text - size, ".%09" PRId64 "Z",
             fraction < 0 ? fraction + NS_PER_SECOND : fraction);
    return out;
}
