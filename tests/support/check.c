#include "support/check.h"

#include <stdio.h>
#include <stdlib.h>

void fail_at(source_line at, const char *format, ...) {
    char text[2048];
    va_list args;
    va_start(args, format);
    (void)vsnprintf(text, sizeof text, format, args);
    va_end(args);
    print_error("%s\n", text);
    _fail(at.file, at.line);
    abort();
}

void check_result(source_line at, const char *call, bsk_err got, bsk_err wanted) {
    if (got == wanted) return;
    fail_at(at, "%s gave %s, not %s: %s", call, code_name(got), code_name(wanted),
            got ? bsk_detail() : "it succeeded");
}

void check_contains(source_line at, const char *text, const char *part) {
    if (!strstr(text, part)) fail_at(at, "\"%s\" lacks \"%s\"", text, part);
}

void check_pid(source_line at, bsk_pid got, bsk_pid wanted) {
    if (bsk_pid_equal(got, wanted)) return;
    fail_at(at, "PID %s is not %s", bsk_pid_print(got).text, bsk_pid_print(wanted).text);
}

const char *code_name(bsk_err code) {
#define NAMED(name) [BSK_##name] = #name
    static const char *const names[] = {
        NAMED(OK),        NAMED(EINVAL),    NAMED(ENOMEM),       NAMED(ETIMEOUT), NAMED(EFULL),
        NAMED(ENOACTOR),  NAMED(EBADMSG),   NAMED(EUNREACHABLE), NAMED(EEXISTS),  NAMED(ENOTFOUND),
        NAMED(ECLOSED),   NAMED(EBLOCKING), NAMED(ETOOBIG),      NAMED(ENET),     NAMED(EDENIED),
        NAMED(EPROTOCOL), NAMED(ESYSTEM),   NAMED(EFAILED),      NAMED(EUNKNOWN), NAMED(EDAMAGED),
        NAMED(EVERSION),  NAMED(EFENCED),
    };
#undef NAMED
    return (size_t)code < COUNT_OF(names) ? names[code] : bsk_err_name(code);
}
