/* The root of a hosted application's actors. It starts the processors and actualizers that this
 * node owns, and routes each request. On bsk_drain it stops its children, and then itself. */
#ifndef BSK_APP_SUPERVISOR_H
#define BSK_APP_SUPERVISOR_H

#include "app/hosted_app.h"

typedef struct {
    char text[BSK_NAME_MAX + 1];
} bsk_app_supervisor_name;

/* The name that the supervisor registers. A NULL bus stands for the one that the node serves. */
bsk_app_supervisor_name bsk_app_supervisor_name_of(const bsk_bus *bus, bsk_bytes app);

/* The supervisor takes a reference to `host`. */
bsk_err bsk_app_supervisor_spawn(bsk_hosted_app *host, bsk_pid app_server, bsk_pid *out);

#endif
