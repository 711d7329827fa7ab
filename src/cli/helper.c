#include "cli/helper.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t helper_fork(int *socket_fd) {
    int ends[2];
    *socket_fd = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    int error = errno;
    if (pid != 0) pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[pid != 0]);
    if (pid < 0) close(ends[0]);
    else *socket_fd = ends[pid == 0];
    errno = error;
    return pid;
}

/* The kernel reads the command line from the arguments' own memory, which begins with argv[0]. */
static void replace_command_line(const char *name, char **words) {
    while (words[1]) words++;
    size_t size = (size_t)(*words + strlen(*words) - program_invocation_name);
    strncpy(program_invocation_name, name, size);
}

/* 0 unless the name is a number. */
static int number_named(const char *name) {
    int number = 0;
    for (; *name >= '0' && *name <= '9'; name++) number = number * 10 + (*name - '0');
    return *name ? 0 : number;
}

/* This calls the kernel because opendir allocates, which a helper must not. */
static int visit_numbers(int folder, int except, bool (*visit)(int number)) {
    int count = 0;
    struct dirent entries[32];
    _Static_assert(sizeof entries->d_off == 8, "struct dirent must be the kernel's 64-bit one");
    for (long size; (size = syscall(SYS_getdents64, folder, entries, sizeof entries)) > 0;) {
        for (long at = 0; at < size;) {
            const struct dirent *entry = (const void *)((const char *)entries + at);
            int number = number_named(entry->d_name);
            count += number && number != except && visit(number);
            at += entry->d_reclen;
        }
    }
    close(folder);
    return count;
}

int helper_each_number(const char *folder, bool (*visit)(int number)) {
    int fd = open(folder, O_RDONLY | O_DIRECTORY);
    return fd < 0 ? 0 : visit_numbers(fd, 0, visit);
}

static bool close_descriptor(int fd) {
    return close(fd) == 0;
}

/* As closefrom(1), which musl and older versions of glibc lack. */
static void close_all_but_socket(void) {
    _Static_assert(HELPER_SOCKET == 0, "visit_numbers leaves out only 0");
    close(1); /* makes room for the folder's descriptor */
    int folder = open("/proc/self/fd", O_RDONLY | O_DIRECTORY);
    if (folder >= 0) visit_numbers(folder, folder, close_descriptor);
    else
        for (long fd = sysconf(_SC_OPEN_MAX); --fd > HELPER_SOCKET;) close((int)fd);
}

void helper_detach(int socket_fd, const char *name, char **words) {
    prctl(PR_SET_NAME, name);
    replace_command_line(name, words);
    dup2(socket_fd, HELPER_SOCKET);
    close_all_but_socket();
}

int await_child(pid_t pid) {
    int status = 0;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}
