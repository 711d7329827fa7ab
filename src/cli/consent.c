#include "cli/consent.h"

#include "program/program.h"

#include <busker/send.h>
#include <stdarg.h>
#include <stdio.h>

consent_flags consent;

const option consent_options[] = {
    {"yes", NULL, "do it, whatever is lost", .flag = &consent.yes, .letter = 'y'},
    {"dry-run", NULL, "only say what it would do", .flag = &consent.dry_run},
    {0},
};

bsk_err consent_ask(const char *format, ...) {
    char effect[2 * BSK_TEXT_MAX];
    va_list args;
    va_start(args, format);
    vsnprintf(effect, sizeof effect, format, args);
    va_end(args);
    if (!consent.dry_run) return bsk_fail(BSK_EDENIED, "this needs --yes, as it would %s", effect);
    printf("would %s\n", effect);
    return program_flush();
}
