/* SIGTERM and SIGINT as requests to stop, which a program that polls can wait for. */
#ifndef PROGRAM_SIGNALS_H
#define PROGRAM_SIGNALS_H

#include <busker/error.h>
#include <poll.h>

enum { SIGNALS_SLOT = 0 };

/* Catches both, even if the shell that started us in the background has them ignored, and SIGCHLD.
 * They interrupt a blocked read or write. */
bsk_err signals_catch(void);

/* After that, catches SIGHUP too, as a request to reload. Each request is taken only once. */
void signals_catch_reload(void);
bool take_reload_request(void);

/* How many requests to stop have come. */
int stop_requests(void);

/* As poll, but a caught signal ends the wait, even one that came just before it. It fills
 * fds[SIGNALS_SLOT] itself. The timeout may be BSK_FOREVER. */
void signals_poll(struct pollfd *fds, size_t count, int64_t timeout_ms);

#endif
