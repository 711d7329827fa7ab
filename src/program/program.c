#include "program/program.h"

#include "program/report.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

program_flags program;

const option program_options[] = {
    {"verbose", NULL, "log in detail to standard error", .flag = &program.verbose, .letter = 'v'},
    {"help", NULL, "show this help", .flag = &program.help, .letter = 'h'},
    {"version", NULL, "show the version", .flag = &program.version},
    {0},
};

/* Fills a closed standard descriptor, in the wrong direction so that using it still fails. */
static void reserve_if_closed(int fd) {
    if (fcntl(fd, F_GETFD) < 0) (void)open("/dev/null", fd == STDIN_FILENO ? O_WRONLY : O_RDONLY);
}

void program_begin(const char *name) {
    program.name = name;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) reserve_if_closed(fd);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
}

void program_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    (void)setrlimit(RLIMIT_NOFILE, &limit);
}

void program_print(const char *text) {
    static const char variable[] = "$PROGRAM";
    for (const char *at; (at = strstr(text, variable)); text = at + strlen(variable))
        printf("%.*s%s", (int)(at - text), text, program.name);
    puts(text);
}

bsk_err program_print_version(void) {
    if (program.own_version)
        printf("%s %s (Busker %s)\n", program.name, program.own_version, bsk_version());
    else printf("%s %s\n", program.name, bsk_version());
    return program_flush();
}

bsk_err program_flush(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) return fail_errno("cannot write to standard output");
    return BSK_OK;
}
