/* Tells systemd what the service is doing, by the protocol of sd_notify(3). Without $NOTIFY_SOCKET
 * these do nothing. A failure is logged as a warning, and the service goes on. */
#ifndef SERVICE_NOTIFY_H
#define SERVICE_NOTIFY_H

#include <busker/runtime.h>

/* The service takes clients: at its start, and again after each reload. */
void notify_ready(bsk_runtime *rt);

void notify_reloading(bsk_runtime *rt);

/* Also asks systemd to wait out `drain_ms`, even if that is longer than the unit's own timeout. */
void notify_stopping(bsk_runtime *rt, int64_t drain_ms);

#endif
