#include "base/error.h"

#include "base/text.h"
#include <stdarg.h>
#include <stdio.h>

static _Thread_local bsk_saved_detail latest;

static const char *const names[] = {
    [BSK_OK] = "ok",
    [BSK_EINVAL] = "invalid argument",
    [BSK_ENOMEM] = "out of memory",
    [BSK_ETIMEOUT] = "timeout",
    [BSK_EFULL] = "full",
    [BSK_ENOACTOR] = "actor not found",
    [BSK_EBADMSG] = "unknown message",
    [BSK_EUNREACHABLE] = "node unreachable",
    [BSK_EEXISTS] = "already exists",
    [BSK_ENOTFOUND] = "not found",
    [BSK_ECLOSED] = "closed",
    [BSK_EBLOCKING] = "would block a handler",
    [BSK_ETOOBIG] = "too big",
    [BSK_ENET] = "network error",
    [BSK_EDENIED] = "denied",
    [BSK_EPROTOCOL] = "protocol error",
    [BSK_ESYSTEM] = "system error",
    [BSK_EFAILED] = "failed",
    [BSK_EUNKNOWN] = "outcome unknown",
    [BSK_EDAMAGED] = "damaged",
    [BSK_EVERSION] = "newer format",
    [BSK_EFENCED] = "fenced",
    [BSK_ECONFLICT] = "conflict",
    [BSK_EELSEWHERE] = "try another node",
};
enum { NAME_COUNT = sizeof names / sizeof *names };

const char *bsk_version(void) {
    return BSK_VERSION;
}

const char *bsk_err_name(bsk_err err) {
    return (size_t)err < NAME_COUNT ? names[err] : "unknown error";
}

bsk_err bsk_err_from_wire(uint64_t code) {
    return code > BSK_OK && code < NAME_COUNT ? (bsk_err)code : BSK_EFAILED;
}

const char *bsk_detail(void) {
    return latest.text;
}

const char *bsk_detail_of(bsk_err err) {
    return latest.code == err ? latest.text : bsk_err_name(err);
}

void bsk_disown_detail(void) {
    latest.code = BSK_OK;
}

bsk_saved_detail bsk_save_detail(void) {
    return latest;
}

void bsk_restore_detail(const bsk_saved_detail *saved) {
    latest = *saved;
}

bsk_err bsk_fail(bsk_err err, const char *format, ...) {
    char text[BSK_DETAIL_MAX]; /* an argument may be the detail itself */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    bsk_copy_line(latest.text, sizeof latest.text, bsk_text(text));
    latest.code = err;
    return err;
}

bsk_err bsk_wrap(bsk_err err, const char *format, ...) {
    char context[BSK_DETAIL_MAX / 2];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    return bsk_fail(err, "%s: %s", context, bsk_detail_of(err));
}
