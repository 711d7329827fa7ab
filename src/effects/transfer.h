/* What both storages do with libcurl. A handle keeps its connections and serves one thread at a
 * time, so each transfer borrows an idle one, or makes one. */
#ifndef BSK_EFFECTS_TRANSFER_H
#define BSK_EFFECTS_TRANSFER_H

#include "base/buffer.h"
#include "effects/url.h"
#include <curl/curl.h>

typedef struct bsk_transfer_pool bsk_transfer_pool;

typedef struct {
    const char *schemes; /* static */
    const char *ca_file;
    const char *proxy;
    int64_t timeout_ms; /* for a whole transfer; 0 means none */
    int64_t connect_timeout_ms;
} bsk_transfer_options;

bsk_err bsk_transfer_pool_open(const bsk_transfer_options *options, bsk_transfer_pool **out);
void bsk_transfer_pool_close(bsk_transfer_pool *pool);

typedef struct bsk_transfer bsk_transfer;
struct bsk_transfer {
    bsk_transfer *next_idle;
    CURL *curl;
    CURLcode code; /* the first failure, be it of an option or of the transfer */
    char error[CURL_ERROR_SIZE];
    /* Optional. Called at least once a second; a failure ends the transfer, and is its result. */
    bsk_err (*watch)(void *user);
    void *user;
    bsk_err abort; /* the first such failure, or an interruption */
    char abort_text[96];
};

#define BSK_SET(transfer, option, value)                                          \
    do {                                                                          \
        if (!(transfer)->code)                                                    \
            (transfer)->code = curl_easy_setopt((transfer)->curl, option, value); \
    } while (0)

/* A transfer with the pool's limits, which discards what it receives. NULL if out of memory. */
bsk_transfer *bsk_transfer_begin(bsk_transfer_pool *pool, const bsk_target *target);

/* Blocks: up to the pool's timeout, or until a second after bsk_storage_interrupted. */
bsk_err bsk_transfer_run(bsk_transfer *transfer);

/* The server's last status code, or 0. */
long bsk_transfer_status(const bsk_transfer *transfer);

/* What the response's Retry-After asks for, or 0. */
int64_t bsk_transfer_retry_after_s(const bsk_transfer *transfer);

void bsk_transfer_end(bsk_transfer_pool *pool, bsk_transfer *transfer);

/* Copies an option that may be NULL. */
bsk_err bsk_keep_text(const char *text, char **out);

#endif
