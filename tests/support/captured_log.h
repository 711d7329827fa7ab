/* A logger that keeps its first lines for a test to search. With BUSKER_LOG set it prints too. */
#ifndef SUPPORT_CAPTURED_LOG_H
#define SUPPORT_CAPTURED_LOG_H

#include <busker/host.h>
#include <stdatomic.h>

enum { LOG_LINES_KEPT = 512 };

/* Start it zeroed. Any thread may write and search. */
typedef struct {
    atomic_size_t count;
    struct {
        atomic_bool written;
        bsk_log_level level;
        char text[512];
    } lines[LOG_LINES_KEPT];
} captured_log;

bsk_logger log_capture(captured_log *log);

/* The first line of at least that level which contains `part`, or NULL. */
const char *log_find(captured_log *log, bsk_log_level level, const char *part);

/* How many lines contain `part`. */
size_t log_count(captured_log *log, const char *part);

#endif
