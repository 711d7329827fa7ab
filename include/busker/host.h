/* What the host program can lend the library: memory, time, randomness and a log.
 * The library calls these from any thread, several at once. That includes the program's own
 * threads, inside calls such as bsk_publish, so they must take no lock that the program holds
 * around those. A zeroed struct means the default. */
#ifndef BUSKER_HOST_H
#define BUSKER_HOST_H

#include <busker/common.h>

typedef struct {
    /* As realloc, but a size of 0 frees the block and returns NULL. */
    void *(*resize)(void *user, void *block, size_t size);
    void *user;
} bsk_allocator;

typedef struct {
    int64_t (*monotonic_ns)(void *user); /* never falls; drives timers and timeouts */
    int64_t (*wall_ns)(void *user);      /* since 1970, UTC; may step either way */
    void *user;
} bsk_clock;

typedef struct {
    uint64_t (*next)(void *user);
    void *user;
} bsk_random;

typedef enum { BSK_LOG_DEBUG, BSK_LOG_INFO, BSK_LOG_WARNING, BSK_LOG_ERROR } bsk_log_level;

/* By default, warnings and errors go to standard error. The line has no line end and no control
 * characters. The callback must not call into the library. */
typedef struct {
    void (*write)(void *user, bsk_log_level level, const char *line);
    void *user;
} bsk_logger;

#endif
