/* The HTTP storage. */
#include "base/options.h"
#include "base/text.h"
#include "effects/intent.h"
#include "effects/syntax.h"
#include "effects/transfer.h"
#include <inttypes.h>
#include <strings.h>

#define SCHEMES "http,https"
#define TOKEN "!#$%&'*+-.^_`|~"

enum { METHOD_MAX = 31, HEADER_MAX = 8192, RESPONSE_BYTES = 1 << 20 };
enum { TIMEOUT_MS = 30000, CONNECT_TIMEOUT_MS = 10000 };

typedef struct {
    bsk_storage storage;
    bsk_transfer_pool *transfers;
    char *name, *base_url;
    struct curl_slist *headers;
    size_t max_response_bytes;
} http_storage;

/* A request that has been validated. */
typedef struct {
    char method[METHOD_MAX + 1];
    bsk_target target;
    struct curl_slist *headers;
    bsk_bytes body;
} request;

typedef struct {
    bsk_buffer *body; /* NULL if it is not wanted */
    size_t room;
    bsk_err refusal; /* why it was cut short */
    long status;
    int64_t retry_after_s;
    char start[200]; /* of the body, for the reason of a dead letter */
    size_t start_size;
} response;

static const http_storage *http_of(const bsk_storage *storage) {
    return BSK_CONTAINER(storage, const http_storage, storage);
}

static bool is_named(bsk_bytes name, const char *other, size_t size) {
    return name.size == size && strncasecmp(name.data, other, size) == 0;
}

static bool is_reserved(bsk_bytes name) {
    static const char *const names[] = {"Connection",      "Content-Length",    "Expect", "Host",
                                        "Idempotency-Key", "Transfer-Encoding", "Upgrade"};
    for (size_t i = 0; i < BSK_COUNT_OF(names); i++)
        if (is_named(name, names[i], strlen(names[i]))) return true;
    return false;
}

/* No error shows the value, which may be a secret. */
static bsk_err add_header(struct curl_slist **list, bsk_bytes name, bsk_bytes value) {
    bsk_excerpt shown = bsk_excerpt_of(name);
    if (!bsk_is_word(name, TOKEN)) return bsk_fail(BSK_EINVAL, "a header's name is not a token");
    if (is_reserved(name)) return bsk_fail(BSK_EINVAL, "the header %s cannot be set", shown.text);
    if (bsk_has_controls(value))
        return bsk_fail(BSK_EINVAL, "the header %s has a control character", shown.text);
    if (name.size + value.size > HEADER_MAX)
        return bsk_fail(BSK_ETOOBIG, "the header %s is over %d bytes", shown.text, HEADER_MAX);
    const char *text = value.data;
    while (value.size && (*text == ' ' || *text == '\t')) text++, value.size--;
    /* To libcurl, "Name:" means none, and "Name;" an empty one. */
    if (!value.size) return bsk_add_line(list, "%.*s;", (int)name.size, (const char *)name.data);
    return bsk_add_line(list, "%.*s: %.*s", (int)name.size, (const char *)name.data,
                        (int)value.size, text);
}

static bool has_header(const struct curl_slist *list, bsk_bytes name) {
    for (; list; list = list->next)
        if (is_named(name, list->data, strcspn(list->data, ":;"))) return true;
    return false;
}

/* Adds those of `lines` whose names the list lacked at the start. */
static bsk_err add_defaults(struct curl_slist **list, const struct curl_slist *lines) {
    struct curl_slist *missing = NULL;
    bsk_err err = BSK_OK;
    for (; lines && !err; lines = lines->next)
        if (!has_header(*list, (bsk_bytes){lines->data, strcspn(lines->data, ":;")}))
            err = bsk_add_line(&missing, "%s", lines->data);
    while (*list) list = &(*list)->next;
    *list = missing;
    return err;
}

static bool is_method(const request *made, const char *method) {
    return strcmp(made->method, method) == 0;
}

static bsk_err validate(const http_storage *http, const Busker__V1__HttpRequest *given,
                        request *out) {
    bsk_bytes method = bsk_from_proto(given->method);
    if (method.size > METHOD_MAX || !bsk_is_word(method, TOKEN) || is_named(method, "CONNECT", 7))
        return bsk_fail(BSK_EINVAL, "'%s' cannot be a request's method",
                        bsk_excerpt_of(method).text);
    *bsk_put(out->method, method) = '\0';
    out->body = bsk_from_proto(given->body);
    if (out->body.size && is_method(out, "HEAD")) return bsk_fail(BSK_EINVAL, "a HEAD has no body");
    bsk_err err = bsk_target_of(http->base_url, bsk_from_proto(given->url), SCHEMES, &out->target);
    for (size_t i = 0; i < given->n_headers && !err; i++)
        err = add_header(&out->headers, bsk_from_proto(given->headers[i]->name),
                         bsk_from_proto(given->headers[i]->value));
    return err;
}

static size_t receive(char *data, size_t one, size_t size, void *user) {
    (void)one;
    response *answer = user;
    size_t kept = BSK_MIN(size, sizeof answer->start - answer->start_size);
    bsk_put(answer->start + answer->start_size, (bsk_bytes){data, kept});
    answer->start_size += kept;
    if (size > answer->room) answer->refusal = BSK_ETOOBIG;
    else if (answer->body)
        answer->refusal = bsk_buffer_append(answer->body, NULL, (bsk_bytes){data, size});
    if (answer->refusal) return 0;
    answer->room -= size;
    return size;
}

static bool sends_body(const request *made) {
    return made->body.size || is_method(made, "POST") || is_method(made, "PUT") ||
           is_method(made, "PATCH");
}

/* Adds the storage's own headers, and two that replace what libcurl would send. */
static bsk_err complete_headers(const http_storage *http, request *made) {
    bsk_err err = add_defaults(&made->headers, http->headers);
    if (!err && sends_body(made) && !has_header(made->headers, bsk_text("Content-Type")))
        err = bsk_add_line(&made->headers, "Content-Type: application/octet-stream");
    return err ? err : bsk_add_line(&made->headers, "Expect:");
}

static bsk_err send_request(const http_storage *http, request *made, response *answer) {
    bsk_err err = complete_headers(http, made);
    if (err) return err;
    bsk_transfer *transfer = bsk_transfer_begin(http->transfers, &made->target);
    if (!transfer) return bsk_no_memory();
    BSK_SET(transfer, CURLOPT_CUSTOMREQUEST, made->method);
    BSK_SET(transfer, CURLOPT_NOBODY, (long)is_method(made, "HEAD"));
    BSK_SET(transfer, CURLOPT_USERAGENT, "busker/" BSK_VERSION);
    BSK_SET(transfer, CURLOPT_HTTPHEADER, made->headers);
    if (sends_body(made)) {
        BSK_SET(transfer, CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)made->body.size);
        BSK_SET(transfer, CURLOPT_POSTFIELDS, made->body.size ? (const char *)made->body.data : "");
    }
    BSK_SET(transfer, CURLOPT_WRITEFUNCTION, receive);
    BSK_SET(transfer, CURLOPT_WRITEDATA, answer);
    err = bsk_transfer_run(transfer);
    answer->status = bsk_transfer_status(transfer);
    answer->retry_after_s = bsk_transfer_retry_after_s(transfer);
    bsk_transfer_end(http->transfers, transfer);
    return err;
}

static bool is_absent(long status) {
    return status == 404 || status == 410;
}

static bool is_done(const request *made, long status) {
    return status / 100 == 2 || status == 303 || (is_method(made, "DELETE") && is_absent(status));
}

/* The exceptions are about credentials, timing or load, so the same request may work later. */
static bool is_permanent(long status) {
    return status / 100 == 4 && status != 401 && status != 403 && status != 408 && status != 409 &&
           status != 425 && status != 429;
}

static bsk_err refuse(const response *answer) {
    char words[sizeof answer->start + 1];
    size_t size =
        bsk_copy_line(words, sizeof words, (bsk_bytes){answer->start, answer->start_size});
    while (size && words[size - 1] == ' ') words[--size] = '\0';
    return bsk_storage_refuse(
        bsk_fail(BSK_EFAILED, "status %ld%s%s", answer->status, size ? ": " : "", words));
}

/* It leaves out the body, which may quote the request: each attempt's error is logged. */
static bsk_err fail_for_now(const response *answer) {
    if (!answer->retry_after_s) return bsk_fail(BSK_EFAILED, "status %ld", answer->status);
    bsk_err err = bsk_fail(BSK_EFAILED, "status %ld, retry after %" PRId64 " s", answer->status,
                           answer->retry_after_s);
    return bsk_storage_retry_after(err, answer->retry_after_s * 1000);
}

static bsk_err name_request(bsk_err err, const request *made) {
    return err ? bsk_wrap(err, "%s to %s", made->method, made->target.server) : BSK_OK;
}

/* The status decides, whatever becomes of a body that nobody wants. */
static bsk_err carry_out(const http_storage *http, request *made) {
    response answer = {.room = http->max_response_bytes};
    bsk_err err = send_request(http, made, &answer);
    if (is_done(made, answer.status)) return BSK_OK;
    if (is_permanent(answer.status)) err = refuse(&answer);
    else if (answer.status >= 300 || !err) err = fail_for_now(&answer);
    return name_request(err, made);
}

static bsk_err fetch(const http_storage *http, request *made, bsk_buffer *body) {
    response answer = {.body = body, .room = http->max_response_bytes};
    bsk_err err = send_request(http, made, &answer);
    if (is_absent(answer.status)) err = bsk_fail(BSK_ENOTFOUND, "status %ld", answer.status);
    else if (answer.status >= 300 || (!err && answer.status < 200)) err = fail_for_now(&answer);
    else if (answer.refusal == BSK_ETOOBIG)
        err = bsk_fail(BSK_ETOOBIG, "the response is over %zu bytes", http->max_response_bytes);
    else if (answer.refusal) err = bsk_no_memory();
    return name_request(err, made);
}

static bsk_err handle(const bsk_storage *self, const bsk_intent *intent, bool sending) {
    bsk_arena arena;
    const Busker__V1__HttpRequest *given;
    request made = {0};
    bsk_err err = bsk_unpack_request(intent, &arena, &given);
    if (!err) err = validate(http_of(self), given, &made);
    if (!err && sending)
        err = bsk_add_line(&made.headers, "Idempotency-Key: %s", intent->stable_key);
    if (!err && sending) err = carry_out(http_of(self), &made);
    curl_slist_free_all(made.headers);
    bsk_arena_free(&arena);
    return err ? bsk_wrap(err, "%s", self->name) : BSK_OK;
}

static bsk_err check(const bsk_storage *self, const bsk_intent *intent) {
    return handle(self, intent, false);
}

static bsk_err apply(const bsk_storage *self, const bsk_intent *intent) {
    return handle(self, intent, true);
}

static bsk_err get(const bsk_storage *self, bsk_bytes key, bsk_buf **value) {
    *value = NULL;
    request made = {.method = "GET"};
    bsk_buffer body = {0};
    bsk_err err = bsk_target_of(http_of(self)->base_url, key, SCHEMES, &made.target);
    if (!err) err = fetch(http_of(self), &made, &body);
    if (!err) err = bsk_buf_new(NULL, bsk_buffer_bytes(&body), value);
    curl_slist_free_all(made.headers);
    bsk_buffer_free(&body, NULL);
    return err ? bsk_wrap(err, "%s", self->name) : BSK_OK;
}

static bsk_err check_base(const char *url) {
    bsk_target target;
    bsk_err err = bsk_target_of(NULL, bsk_text(url), SCHEMES, &target);
    if (!err && strpbrk(url, "?#"))
        err = bsk_fail(BSK_EINVAL, "it cannot have a query or a fragment");
    return err ? bsk_wrap(err, "the base URL") : BSK_OK;
}

bsk_err bsk_http_open(const bsk_http_options *options, bsk_storage **out) {
    *out = NULL;
    bsk_http_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    http_storage *http = bsk_zalloc(NULL, sizeof *http);
    if (!http) return bsk_no_memory();
    bsk_transfer_options limits = {SCHEMES, given.ca_file, given.proxy,
                                   BSK_OR(given.timeout_ms, TIMEOUT_MS),
                                   BSK_OR(given.connect_timeout_ms, CONNECT_TIMEOUT_MS)};
    err = bsk_transfer_pool_open(&limits, &http->transfers);
    if (!err && given.base_url) err = check_base(given.base_url);
    if (!err) err = bsk_keep_text(given.base_url, &http->base_url);
    if (!err) err = bsk_keep_text(BSK_OR(given.name, BSK_HTTP), &http->name);
    for (size_t i = 0; i < given.header_count && !err; i++)
        err = add_header(&http->headers, given.headers[i].name, given.headers[i].value);
    http->max_response_bytes = BSK_OR(given.max_response_bytes, RESPONSE_BYTES);
    http->storage = (bsk_storage){sizeof(bsk_storage), http->name, apply, check, get};
    if (err) bsk_http_close(&http->storage);
    else *out = &http->storage;
    return err;
}

void bsk_http_close(bsk_storage *storage) {
    if (!storage) return;
    http_storage *http = BSK_CONTAINER(storage, http_storage, storage);
    curl_slist_free_all(http->headers);
    bsk_transfer_pool_close(http->transfers);
    bsk_free(NULL, http->base_url);
    bsk_free(NULL, http->name);
    bsk_free(NULL, http);
}
