/* Counts, durations and sizes as people write them. A parser fails with BSK_EINVAL. */
#ifndef PROGRAM_UNITS_H
#define PROGRAM_UNITS_H

#include <busker/error.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

bsk_err parse_count(const char *text, uint64_t *out);

/* 500ms, 1.5s, 7d. Only 0 needs no unit. */
bsk_err parse_duration_ms(const char *text, int64_t *out);
bsk_err parse_duration_us(const char *text, int64_t *out);

/* 512, 64KiB, 1.5GB. */
bsk_err parse_size(const char *text, uint64_t *out);

typedef struct {
    char text[32];
} quantity_text;

/* Exactly, in the largest unit that divides the value, so that the parsers read it back. */
quantity_text print_duration(int64_t ms);
quantity_text print_size(uint64_t bytes);

#endif
