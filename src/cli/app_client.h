/* The connection of a command that uses an application. */
#ifndef CLI_APP_CLIENT_H
#define CLI_APP_CLIENT_H

#include "program/client.h"

typedef struct {
    client broker;
    bsk_app *app;
} app_client;

/* --timeout, and what it has set. */
extern const option app_options[];
extern int64_t app_timeout_ms;

/* Call app_close afterwards, whatever the result. That takes a zeroed client too, and returns the
 * exit status for `err`. */
bsk_err app_open(app_client *self, const char *name);
int app_close(app_client *self, bsk_err err);

#endif
