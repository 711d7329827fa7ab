/* A hosted application's first actor. It keeps running the processors and actualizers that this
 * node owns, and passes each request to whoever can answer it. bsk_drain winds it down. */
#ifndef BSK_APP_SUPERVISOR_H
#define BSK_APP_SUPERVISOR_H

#include "app/hosted_app.h"

typedef struct {
    char text[BSK_NAME_MAX + 1];
} bsk_app_supervisor_name;

/* With a NULL bus, the name that it has on the bus that is served. */
bsk_app_supervisor_name bsk_app_supervisor_name_of(const bsk_bus *bus, bsk_bytes app);

/* It shares the hosted app. */
bsk_err bsk_app_supervisor_spawn(bsk_hosted_app *host, bsk_pid app_server, bsk_pid *out);

#endif
