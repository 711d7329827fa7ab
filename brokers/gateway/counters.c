#include "counters.h"

#include "loop.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

enum { QUIET_MS = 1000 };

bool may_complain(int64_t *quiet_until_ms) {
    if (loop_now_ms() < *quiet_until_ms) return false;
    *quiet_until_ms = loop_now_ms() + QUIET_MS;
    return true;
}

void counters_note(counters *self, problem kind, uint64_t count, const char *format, ...) {
    static const char *const names[] = {"malformed", "lost", "perhaps repeated", "cut"};
    self->problems[kind] += count;
    if (!may_complain(&self->quiet_until_ms[kind])) return;
    char cause[1280];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    if (kind == NOTICE) complain("%s: %s", self->name, cause);
    else
        complain("%s: %s (%" PRIu64 " %s so far)", self->name, cause, self->problems[kind],
                 names[kind]);
}

void counters_report(const counters *self) {
    say("%s: %" PRIu64 " in, %" PRIu64 " out, %" PRIu64 " malformed, %" PRIu64 " lost, %" PRIu64
        " connections cut",
        self->name, self->in, self->out, self->problems[MALFORMED], self->problems[LOST],
        self->problems[CUT]);
}
