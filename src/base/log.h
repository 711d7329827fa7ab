/* The logger of a program that has not set its own. */
#ifndef BSK_BASE_LOG_H
#define BSK_BASE_LOG_H

#include <busker/host.h>
#include <stdio.h>

static inline void bsk_log_to_stderr(void *user, bsk_log_level level, const char *line) {
    (void)user;
    if (level >= BSK_LOG_WARNING)
        fprintf(stderr, "busker: %s: %s\n", level == BSK_LOG_ERROR ? "error" : "warning", line);
}

static inline void bsk_default_logger(bsk_logger *logger) {
    if (!logger->write) logger->write = bsk_log_to_stderr;
}

#endif
