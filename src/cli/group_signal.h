/* Tells whether a request to stop went to the whole process group, as with Ctrl-C or a service
 * manager, or to this process alone. A signal does not say which, so a helper waits in the group
 * and is asked whether it got one too. */
#ifndef CLI_GROUP_SIGNAL_H
#define CLI_GROUP_SIGNAL_H

#include <busker/error.h>
#include <sys/types.h>

typedef struct {
    pid_t pid; /* of the helper, or 0 */
    int socket_fd;
} group_signal;

/* `words` are the last of the program's arguments. */
bsk_err group_signal_watch(group_signal *self, char **words);

/* Whether the group has been sent SIGTERM or SIGINT. */
bool group_signal_came(const group_signal *self);

/* Takes a zeroed one too. */
void group_signal_free(group_signal *self);

#endif
