/* What a route has carried and what it has lost: logged at a bounded rate, and summed at exit. */
#ifndef GATEWAY_TALLY_H
#define GATEWAY_TALLY_H

#include <busker/error.h>

typedef enum {
    MALFORMED, /* messages that broke their pattern's rules */
    LOST,      /* messages, requests and replies that did not get through, or may not have */
    REPEATED,  /* messages that may be stored twice */
    CUT,       /* connections that were turned away or ended */
    NOTICE,    /* anything else worth a line */
    MISHAP_KINDS,
} mishap;

typedef struct {
    char name[640];
    uint64_t in, out; /* messages from outside, and to there */
    uint64_t mishaps[MISHAP_KINDS];
    int64_t quiet_until_ms[MISHAP_KINDS];
} tally;

/* True once a second at most. */
bool may_complain(int64_t *quiet_until_ms);

void tally_note(tally *self, mishap kind, uint64_t count, const char *format, ...) BSK_PRINTF(4, 5);
void tally_report(const tally *self);

#endif
