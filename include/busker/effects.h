/* Two external storages, on libcurl: HTTP and mail. Link libbusker-effects.
 * List them in a schema's `storages`; docs/guide/effects.md explains them.
 *
 * They allocate with malloc, as libcurl does, and ignore the environment's proxy variables. */
#ifndef BUSKER_EFFECTS_H
#define BUSKER_EFFECTS_H

#include <busker/projector.h>

/* The storages' default names. */
#define BSK_HTTP "http"
#define BSK_MAIL "mail"

typedef struct {
    size_t size;
    const char *name; /* default BSK_HTTP */
    /* If set, every URL is a path below this one, which has no query. */
    const char *base_url;
    const bsk_header *headers; /* for every request that has none of the same name */
    size_t header_count;
    const char *ca_file;        /* whom to trust, in PEM; default: the system's authorities */
    const char *proxy;          /* an http, https, socks5 or socks5h URL; default none */
    int64_t timeout_ms;         /* for a whole request; default 30 s */
    int64_t connect_timeout_ms; /* default 10 s */
    size_t max_response_bytes;  /* default 1 MiB */
} bsk_http_options;

/* bsk_get on this storage sends a GET, with the key as its URL. 404 and 410 are BSK_ENOTFOUND.
 * Owner: the caller, who closes it after bsk_shutdown. */
BSK_API bsk_err bsk_http_open(const bsk_http_options *options, bsk_storage **out);
BSK_API void bsk_http_close(bsk_storage *storage);

typedef struct {
    size_t size;
    const char *method; /* default POST */
    const char *url;    /* ASCII; put users' text in through bsk_url_escape */
    const bsk_header *headers;
    size_t header_count;
    bsk_bytes body; /* application/octet-stream, unless a header says otherwise */
} bsk_http_request;

/* Declares a request, which carries the stable key as Idempotency-Key and is sent until it is done
 * or refused for good. A request that cannot be sent as it stands fails the event. */
BSK_API bsk_err bsk_intend_http(bsk_intents *intents, const char *storage,
                                const bsk_http_request *request);

/* Percent-encodes text as one segment of a path, or one name or value of a query, and adds a NUL.
 * Gives BSK_ETOOBIG, and "", if that does not fit; three times the size and one always does. */
BSK_API bsk_err bsk_url_escape(bsk_bytes text, char *out, size_t capacity);

typedef struct {
    size_t size;
    const char *name;        /* default BSK_MAIL */
    const char *sender_name; /* UTF-8, shown beside the sender's address */
    const char *user;
    const char *password;
    bool plaintext;             /* lets an smtp URL go without TLS; by default STARTTLS must work */
    const char *ca_file;        /* whom to trust, in PEM; default: the system's authorities */
    int64_t timeout_ms;         /* for a whole message; by default only each step has a limit */
    int64_t connect_timeout_ms; /* with the server's greeting and the login; default 5 min */
} bsk_smtp_options;

/* Sends mail from the address `sender` through the server at `url`, which is smtp://HOST[:PORT] or
 * smtps://HOST[:PORT]. Nothing is dialled until there is mail.
 * Owner: the caller, who closes it after bsk_shutdown. */
BSK_API bsk_err bsk_smtp_open(const char *url, const char *sender, const bsk_smtp_options *options,
                              bsk_storage **out);
BSK_API void bsk_smtp_close(bsk_storage *storage);

typedef struct {
    size_t size;
    /* BSK_LIST(char, "ann@example.org", …): one address each, and 1 to 100 in all. */
    const char *const *to;
    const char *const *cc;
    const char *const *bcc;
    bsk_bytes subject; /* one line of UTF-8, at most 4 KiB */
    bsk_bytes text;    /* UTF-8, with any line ends */
} bsk_email;

/* Declares a mail, which carries the stable key in its Message-ID and is sent until the server
 * takes it for every recipient, or refuses it for good. A mail that cannot be sent as it stands
 * fails the event. */
BSK_API bsk_err bsk_intend_email(bsk_intents *intents, const char *storage, const bsk_email *email);

/* BSK_EINVAL unless this is one plain address in ASCII, such as ann@example.org. Call it in decide,
 * to refuse a command whose mail would later stall a projector. */
BSK_API bsk_err bsk_email_address_check(bsk_bytes address);

#endif
