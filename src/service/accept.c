/* libzmq serves the ipc:// sockets of a broker with keys, and aborts if accepting there fails with
 * EMFILE. It survives ENFILE, so this library puts its own accept4 in place of the C library's. */
#include "settings.h"

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* It has a name of its own in C, since C libraries declare accept4 with different types. */
__attribute__((visibility("default"))) int accept_or_enfile(int fd, void *address, void *size,
                                                            int flags) __asm__("accept4");

int accept_or_enfile(int fd, void *address, void *size, int flags) {
    int accepted = (int)syscall(SYS_accept4, fd, address, size, flags);
    if (accepted < 0 && errno == EMFILE && settings.key) errno = ENFILE;
    return accepted;
}
