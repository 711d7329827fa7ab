#include "support/captured_log.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void keep(void *user, bsk_log_level level, const char *line) {
    captured_log *log = user;
    if (getenv("BUSKER_LOG")) (void)fprintf(stderr, "log: %s\n", line);
    size_t i = log->count++;
    if (i >= LOG_LINES_KEPT) return;
    log->lines[i].level = level;
    (void)snprintf(log->lines[i].text, sizeof log->lines[i].text, "%s", line);
    log->lines[i].written = true;
}

bsk_logger log_capture(captured_log *log) {
    return (bsk_logger){keep, log};
}

static bool line_contains(captured_log *log, size_t i, const char *part) {
    return log->lines[i].written && strstr(log->lines[i].text, part);
}

const char *log_find(captured_log *log, bsk_log_level level, const char *part) {
    for (size_t i = 0; i < LOG_LINES_KEPT; i++)
        if (line_contains(log, i, part) && log->lines[i].level >= level) return log->lines[i].text;
    return NULL;
}

size_t log_count(captured_log *log, const char *part) {
    size_t count = 0;
    for (size_t i = 0; i < LOG_LINES_KEPT; i++) count += line_contains(log, i, part);
    return count;
}
