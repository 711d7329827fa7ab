/* A line on the terminal that counts messages, once the work has lasted a second. */
#ifndef CLI_PROGRESS_H
#define CLI_PROGRESS_H

#include <busker/common.h>

typedef struct {
    const char *verb; /* what has happened to the messages counted; NULL if there is no line */
    int64_t begun_ms;
    int64_t due_ms;
    int64_t counted_ms;
    uint64_t counted;
    int percent; /* the owner sets it if it knows; else negative */
} progress;

/* There is no line unless standard error is a terminal, nor if `data_fd`, where the messages come
 * from or go, is one. It may be -1. */
progress progress_begin(const char *verb, int data_fd, int64_t now_ms);

/* Redraws it if that is due. Returns how long until the next time, or BSK_FOREVER. */
int64_t progress_update(progress *self, uint64_t count, int64_t now_ms);

/* The same for a wait with nothing to count: "VERB, 3s". */
int64_t progress_wait(progress *self, int64_t now_ms);

void progress_end(void);

static inline int64_t sooner(int64_t a_ms, int64_t b_ms) {
    return b_ms < a_ms ? b_ms : a_ms;
}

#endif
