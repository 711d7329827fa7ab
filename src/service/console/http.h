/* The HTTP server: the only file that uses libmicrohttpd. */
#ifndef SERVICE_CONSOLE_HTTP_H
#define SERVICE_CONSOLE_HTTP_H

#include "handlers.h"

typedef struct {
    const console_settings *given;
    http_request common; /* the fields that all requests share */
    struct MHD_Daemon *daemon;
} http_server;

/* Set the first two fields before. On success it owns the listening socket. */
bsk_err http_start(http_server *self, int listener);

void http_stop(http_server *self);

#endif
