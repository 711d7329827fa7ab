/* The broker's HTTP port: the console, /metrics and /healthz. It only reads the bus, through the
 * public headers. A request goes from http.c through guard.c and routes.c to one of handlers.h, or
 * to a file of web/, which is built into the program.
 * Threads: call these from the main one. Requests are answered on threads of their own. */
#ifndef SERVICE_CONSOLE_CONSOLE_H
#define SERVICE_CONSOLE_CONSOLE_H

#include "program/options.h"
#include "service/http/tokens.h"

#include <busker/bus.h>

#define DEFAULT_HTTP "127.0.0.1:7461"

typedef struct {
    const char *address; /* HOST:PORT or "off"; NULL for the default */
    bool insecure;       /* the address may be off loopback */
    text_list hosts;     /* further names that a request may have come by */
} console_settings;

/* The broker that the console shows. */
typedef struct {
    bsk_runtime *rt;
    bsk_bus *bus;
    bsk_store *store;
    const char *name; /* may be NULL */
    const char *url;
    bool keyed;    /* its clients need keys */
    bool only_ipc; /* file permissions guard it */
    token_store *tokens;
} console_broker;

typedef struct console console;

/* Gives the error that console_open would find in the address, and opens nothing. */
bsk_err console_check(const console_settings *given);

/* Takes the port. *out is NULL if it is off, or if the default port cannot be had, which is logged.
 * `given` must outlive it. */
bsk_err console_open(bsk_runtime *rt, const console_settings *given, console **out);

/* Begins to answer. */
bsk_err console_serve(console *self, console_broker broker);

const char *console_url(const console *self);

/* Waits for the requests under way, so call it before closing the bus. Accepts NULL. */
void console_close(console *self);

#endif
