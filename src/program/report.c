#include "program/report.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { LINE_BYTES = 2048, ESCAPE_BYTES = 4 };

static const char *program_name = "";
static int progress_width; /* guarded by stderr's lock */

void report_as(const char *program) {
    program_name = program;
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

void complain(const char *format, ...) {
    char text[LINE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    say("%s: %s", program_name, text);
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
    static const char *const names[] = {"debug", "info", "warning", "error"};
    if (level < *(bsk_log_level *)least) return;
    struct timespec now;
    struct tm utc;
    char seconds[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(seconds, sizeof seconds, "%FT%T", gmtime_r(&now.tv_sec, &utc));
    say("%s.%03ldZ %s: %s", seconds, now.tv_nsec / 1000000, names[level], line);
}

bsk_logger report_logger(bsk_log_level *least) {
    return (bsk_logger){log_line, least};
}
