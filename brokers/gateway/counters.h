/* What a route has carried and what it has lost: logged at a bounded rate, and summed at exit. */
#ifndef GATEWAY_COUNTERS_H
#define GATEWAY_COUNTERS_H

#include <busker/error.h>

typedef enum {
    MALFORMED, /* messages that broke their pattern's rules */
    LOST,      /* messages, requests and replies that did not get through, or may not have */
    REPEATED,  /* messages that may be stored twice */
    CUT,       /* connections that were refused or ended */
    NOTICE,    /* anything else worth a line */
    PROBLEM_KINDS,
} problem;

typedef struct {
    char name[640];
    uint64_t in, out; /* messages received from peers, and sent to them */
    uint64_t problems[PROBLEM_KINDS];
    int64_t quiet_until_ms[PROBLEM_KINDS];
} counters;

/* Limits the rate of log lines: true once a second at most. */
bool may_complain(int64_t *quiet_until_ms);

void counters_note(counters *self, problem kind, uint64_t count, const char *format, ...)
    BSK_PRINTF(4, 5);
void counters_report(const counters *self);

#endif
