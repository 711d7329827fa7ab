#include <busker/backoff.h>

#include "base/options.h"

enum { DEFAULT_ATTEMPTS = 10, DEFAULT_FIRST_MS = 1000, DEFAULT_MAX_MS = 60000 };

int64_t bsk_backoff_ms(const bsk_backoff *policy, uint32_t failed) {
    bsk_backoff given = policy ? *policy : (bsk_backoff){0};
    uint32_t attempts = BSK_OR(given.attempts, DEFAULT_ATTEMPTS);
    if (attempts != BSK_UNBOUNDED && failed >= attempts) return -1;
    int64_t wait = bsk_time_or(given.first_ms, DEFAULT_FIRST_MS);
    int64_t longest = bsk_time_or(given.max_ms, BSK_MAX(wait, DEFAULT_MAX_MS));
    longest = BSK_MIN(longest, INT64_MAX / 2);
    for (uint32_t i = 1; i < failed && wait > 0 && wait < longest; i++) wait *= 2;
    return BSK_MIN(wait, longest);
}
