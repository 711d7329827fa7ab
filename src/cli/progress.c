#include "cli/progress.h"

#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { FIRST_MS = 1000, PERIOD_MS = 500 };

progress progress_begin(const char *verb, int data_fd, int64_t now_ms) {
    bool shown = isatty(STDERR_FILENO) && !isatty(data_fd);
    return (progress){shown ? verb : NULL, now_ms, now_ms + FIRST_MS, now_ms, 0, -1};
}

/* A job in the background would write over the shell's prompt. */
static bool in_background(void) {
    pid_t foreground = tcgetpgrp(STDERR_FILENO);
    return foreground > 0 && foreground != getpgrp();
}

static bool redraw_is_due(progress *self, int64_t now_ms) {
    if (now_ms < self->due_ms) return false;
    self->due_ms = now_ms + PERIOD_MS;
    return !in_background();
}

static void draw(const progress *self, uint64_t count, int64_t now_ms) {
    char share[24] = "";
    char text[128];
    uint64_t rate = (count - self->counted) * 1000 / (uint64_t)(now_ms - self->counted_ms);
    if (self->percent >= 0) snprintf(share, sizeof share, ", %d%% read", self->percent);
    snprintf(text, sizeof text, "%" PRIu64 " %s, %" PRIu64 "/s%s", count, self->verb, rate, share);
    report_progress(text);
}

int64_t progress_update(progress *self, uint64_t count, int64_t now_ms) {
    if (!self->verb) return BSK_FOREVER;
    if (redraw_is_due(self, now_ms)) {
        draw(self, count, now_ms);
        self->counted = count;
        self->counted_ms = now_ms;
    }
    return self->due_ms - now_ms;
}

int64_t progress_wait(progress *self, int64_t now_ms) {
    if (!self->verb) return BSK_FOREVER;
    if (redraw_is_due(self, now_ms)) {
        char text[128];
        snprintf(text, sizeof text, "%s, %" PRId64 "s", self->verb,
                 (now_ms - self->begun_ms) / 1000);
        report_progress(text);
    }
    return self->due_ms - now_ms;
}

void progress_end(void) {
    report_progress("");
}
