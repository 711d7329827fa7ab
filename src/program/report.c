#include "program/report.h"

#include "program/program.h"

#include <errno.h>
#include <jansson.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>
#include <unistr.h>

enum { LINE_BYTES = 2048, ESCAPE_BYTES = 4 };

static bool as_json;
static int progress_width; /* guarded by stderr's lock */

void report_as_json(void) {
    as_json = true;
}

static int terminal_columns(void) {
    struct winsize window;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
}

void report_progress(const char *text) {
    flockfile(stderr);
    int width = (int)strlen(text);
    if (width || progress_width) {
        int room = terminal_columns() - 1; /* a line that wraps cannot be overwritten */
        if (width > room) width = room;
        fprintf(stderr, "\r%-*.*s\r", progress_width, width, text);
        progress_width = width;
    }
    funlockfile(stderr);
}

static void write_line(const char *text) {
    char line[LINE_BYTES * ESCAPE_BYTES];
    size_t size = 0;
    for (; *text; text++) {
        unsigned char byte = (unsigned char)*text;
        if (byte >= ' ' && byte != 0x7f) line[size++] = *text;
        else size += (size_t)snprintf(line + size, ESCAPE_BYTES + 1, "\\x%02x", byte);
    }
    line[size++] = '\n';
    flockfile(stderr);
    report_progress("");
    fwrite(line, 1, size, stderr);
    funlockfile(stderr);
}

void say(const char *format, ...) {
    char text[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    write_line(text);
}

/* JSON has no place for bytes that are not UTF-8. */
static void write_json(const char *time, const char *level, const char *line) {
    char text[LINE_BYTES];
    size_t size = (size_t)snprintf(text, sizeof text, "%.*s", LINE_BYTES - 1, line);
    for (const uint8_t *bad; (bad = u8_check((uint8_t *)text, size));)
        text[bad - (uint8_t *)text] = '?';
    json_t *object = json_pack("{ssssss}", "time", time, "level", level, "message", text);
    char *packed = json_dumps(object, JSON_COMPACT);
    if (packed) fprintf(stderr, "%s\n", packed);
    free(packed);
    json_decref(object);
}

static void write_log(bsk_log_level level, const char *line) {
    static const char *const names[] = {"debug", "info", "warning", "error"};
    struct timespec now;
    struct tm utc;
    char time[48];
    clock_gettime(CLOCK_REALTIME, &now);
    size_t length = strftime(time, sizeof time, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    snprintf(time + length, sizeof time - length, ".%03ldZ", now.tv_nsec / 1000000);
    if (as_json) write_json(time, names[level], line);
    else say("%s %s: %s", time, names[level], line);
}

void complain(const char *format, ...) {
    char text[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (as_json) write_log(BSK_LOG_ERROR, text);
    else say("%s: %s", program.name, text);
}

int exit_status(bsk_err err) {
    if (!err) return EXIT_DONE;
    complain("%s", bsk_detail());
    return err == BSK_EINVAL ? EXIT_USAGE : EXIT_FAILED;
}

bsk_err fail_errno(const char *format, ...) {
    const char *cause = strerror(errno);
    char context[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    bsk_fail(BSK_ESYSTEM, "%s: %s", context, cause);
    return BSK_ESYSTEM;
}

static void log_line(void *least, bsk_log_level level, const char *line) {
    if (level >= *(bsk_log_level *)least) write_log(level, line);
}

bsk_logger report_logger(bsk_log_level *least) {
    return (bsk_logger){log_line, least};
}
