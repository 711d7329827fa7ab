/* --yes and --dry-run, for the commands that destroy something. */
#ifndef CLI_CONSENT_H
#define CLI_CONSENT_H

#include "program/options.h"

typedef struct {
    bool yes, dry_run;
} consent_flags;

extern consent_flags consent;
extern const option consent_options[];

static inline bool consent_given(void) {
    return consent.yes && !consent.dry_run;
}

/* Describes what the command would do, such as "delete 3 messages". A dry run prints that;
 * otherwise it becomes a failure that asks for --yes. */
bsk_err consent_ask(const char *format, ...) BSK_PRINTF(1, 2);

static inline const char *plural(uint64_t count) {
    return count == 1 ? "" : "s";
}

#endif
