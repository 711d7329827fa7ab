/* A helper is a forked copy of this program that serves it over a socket. Since the program has
 * threads, a helper may call only async-signal-safe functions. */
#ifndef CLI_HELPER_H
#define CLI_HELPER_H

#include <stdbool.h>
#include <sys/types.h>

/* The helper's end of the socket, after helper_detach. It reads as ended once the program dies. */
enum { HELPER_SOCKET = 0 };

/* As fork, and gives each of the two processes its end of a socket. The helper starts with every
 * signal blocked. On failure *socket_fd is -1. */
pid_t helper_fork(int *socket_fd);

/* In the helper: closes every descriptor but the socket, and replaces the name and the command
 * line, so that `pkill busker` does not take the helper for the program. `words` are the last of
 * the program's arguments. */
void helper_detach(int socket_fd, const char *name, char **words);

/* Calls `visit` with each number above 0 that names an entry of the folder, as in /proc. Returns
 * how many calls gave true. */
int helper_each_number(const char *folder, bool (*visit)(int number));

/* Waits for a child to end, and returns its wait status. */
int await_child(pid_t pid);

#endif
