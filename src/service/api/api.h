/* The HTTP API: a client of the bus, for curl, webhooks and any language. docs/guide/http.md has
 * its requests. One thread serves every connection from the loop in loop.c, and never waits for the
 * bus. A request goes from http.c to one of the routes that request.h lists.
 * Threads: call these from the main one. */
#ifndef SERVICE_API_API_H
#define SERVICE_API_API_H

#include "program/options.h"
#include "service/http/tokens.h"

#include <busker/cluster.h>

typedef struct {
    const char *address; /* HOST:PORT, "off" or NULL */
    const char *cert, *key;
    bool insecure;
    const text_list *hosts; /* further names that a request may have come by */
} api_settings;

/* The broker whose served bus the API uses. */
typedef struct {
    bsk_runtime *rt;
    bsk_cluster *cluster; /* may be NULL */
    token_store *tokens;
    size_t max_payload;
    bool guarded; /* keys or file permissions guard the bus, so every request needs a token */
} api_broker;

typedef struct api_server api_server;

/* Gives the error that api_open would find in the settings, and opens no port. */
bsk_err api_check(const api_settings *given, bool has_tokens);

/* Takes the port. *out is NULL if the API is off. `given` must have been checked, and must outlive
 * it. */
bsk_err api_open(const api_settings *given, api_server **out);

/* Begins to answer. */
bsk_err api_serve(api_server *self, api_broker broker);

const char *api_url(const api_server *self);

/* The rest accept NULL. */

/* Ends the reads, takes and leases that the tokens no longer allow. */
void api_tokens_changed(api_server *self);

/* From now on it only lets leases be settled. */
void api_drain(api_server *self);

/* Answers the requests that are left, and gives back their jobs. Call it before closing the bus. */
void api_close(api_server *self);

#endif
