/* The bearer tokens that the API and the console admit, and what each may do.
 * Threads: any. */
#ifndef SERVICE_HTTP_TOKENS_H
#define SERVICE_HTTP_TOKENS_H

#include <busker/rights.h>
#include <pthread.h>

enum { CALLER_NAME_MAX = 63 };

/* Start from {.lock = PTHREAD_MUTEX_INITIALIZER}. */
typedef struct {
    pthread_mutex_t lock; /* guards the rest */
    bsk_rights *rights;   /* whose keys are the tokens' hashes */
    bool in_use; /* it stays so when the last token is revoked, or that would open the API */
} token_store;

/* Zeroed, it is a request with no token, which the checks below do not limit. */
typedef struct {
    char name[CALLER_NAME_MAX + 1];
    bsk_curve_key hash;
} http_caller;

/* Takes the rights, and frees the old ones. */
void tokens_replace(token_store *self, bsk_rights *rights, bool has_any);
bool tokens_in_use(token_store *self);

/* From an Authorization header, which may be NULL. BSK_EDENIED if its token is not admitted.
 * The header may be meant for a proxy, so it is ignored if its scheme is not Bearer, or if no
 * tokens are in use. */
bsk_err tokens_identify(token_store *self, const char *authorization, http_caller *out);

/* BSK_EDENIED if the caller lacks the right, or if its token has been revoked since. */
bsk_err tokens_check_publish(token_store *self, const http_caller *caller, const char *address,
                             bsk_bytes key);
bsk_err tokens_check_consume(token_store *self, const http_caller *caller, const char *address);

#endif
