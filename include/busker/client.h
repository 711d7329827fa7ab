/* A bus in one call, and publishing to any address in one more. bsk_bus_close ends all that these
 * start. Publishing works on any bus, through producers that the bus opens and keeps: one for each
 * of the 256 addresses last used, with a window of 1 MiB.
 * Threads: any, several at once. One thread's messages to one address keep their order, and so do
 * all of its messages to topics. */
#ifndef BUSKER_CLIENT_H
#define BUSKER_CLIENT_H

#include <busker/producer.h>

#define BSK_DEFAULT_URL "tcp://127.0.0.1:7460"

/* $BUSKER_URL, or BSK_DEFAULT_URL if that is unset or empty.
 * Owner: the environment; valid until that changes. */
BSK_API const char *bsk_default_urls(void);

typedef struct {
    size_t size;
    /* For an encrypted broker, both of these: paths of files from `busker keygen`. */
    const char *key;        /* yours: FILE or FILE_secret; the secret one is read */
    const char *server_key; /* the broker's public key */
    bsk_logger logger;
} bsk_connect_options;

/* As bsk_bus_connect, with a runtime and a network of its own. If `urls` is NULL it uses
 * bsk_default_urls. On failure *out is NULL.
 * Owner: the caller, who closes it after its producers and consumers.
 * Blocks: up to timeout_ms, and to read the keys. Not for handlers. */
BSK_API bsk_err bsk_connect(const char *urls, const bsk_connect_options *options,
                            int64_t timeout_ms, bsk_bus **out);

/* As bsk_bus_open, with a runtime of its own. Its streams are kept in `store`, which may be NULL.
 * The options may not have `store`, `serve` or `cluster`. See also bsk_sqlite_open_bus.
 * Owner: as for bsk_connect. It takes the store, and closes it even when it fails.
 * Blocks: on the store. Not for handlers. */
BSK_API bsk_err bsk_embed(bsk_store *store, const bsk_bus_options *options, bsk_bus **out);

/* Publishes, and waits for the outcome: BSK_OK if it is acked, which on a queue means that a
 * consumer finished it; else BSK_EFAILED or BSK_EUNKNOWN, with the reason. After BSK_ETIMEOUT it
 * may yet be delivered, and bsk_bus_flush covers it. After any other error it was not taken.
 * The options may not have `call` or `position`. An `expect` that fails gives BSK_ECONFLICT.
 * Blocks: up to timeout_ms, which must be more than 0. */
BSK_API bsk_err bsk_bus_publish(bsk_bus *bus, const char *address, bsk_bytes payload,
                                const bsk_publish_options *options, int64_t timeout_ms);

/* The same, but it does not wait for the outcome, which bsk_bus_flush or bsk_bus_close reports.
 * BSK_EFULL means that the address's window stayed full, or that 256 other addresses all had
 * messages with no outcome. After any failure the message was not taken.
 * Blocks: only for room, up to timeout_ms. */
BSK_API bsk_err bsk_bus_send(bsk_bus *bus, const char *address, bsk_bytes payload,
                             const bsk_publish_options *options, int64_t timeout_ms);

/* Waits until all that has been published through the bus so far has an outcome: by any thread, by
 * these calls or by any producer, a closed one too. Gives BSK_EUNKNOWN or BSK_EFAILED, with the
 * counts and the first reasons, if any of it was not acked and no call has said so.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_bus_flush(bsk_bus *bus, int64_t timeout_ms);

/* As bsk_call, to any queue.
 * Owner: the caller has a reference to *reply, and drops it before closing the bus. `reply` may be
 *   NULL.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_bus_call(bsk_bus *bus, const char *address, bsk_bytes payload,
                             const bsk_publish_options *options, int64_t timeout_ms,
                             bsk_buf **reply);

#endif
