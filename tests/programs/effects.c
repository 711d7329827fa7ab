/* Hosts a projector that turns the messages of a stream into HTTP requests and mails.
 *
 *     effects DATA_FOLDER [SETTING=VALUE...]
 *
 * It obeys a line of standard input at a time, and answers each with a line:
 *
 *     status | skip OFFSET | rebuild | count | url
 *     http FIELD=HEX... | mail FIELD=HEX...     published, for the projector to act on */
#include <busker/busker.h>
#include <busker/effects.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <stdlib.h>

#define JOBS "stream:jobs"

enum { FIELDS_MAX = 128, TIMEOUT_MS = 60000 };

static bsk_net *net; /* on a free loopback port, for `busker` */

/* The names and the values end in NULs. */
typedef struct {
    bsk_header all[FIELDS_MAX];
    size_t count;
} fields;

static int nibble(char digit) {
    return digit <= '9' ? digit - '0' : digit - 'a' + 10;
}

static void add_field(fields *to, char *word, bool in_hex) {
    char *name = strsep(&word, "=");
    if (!word || to->count == FIELDS_MAX) return;
    size_t size = strlen(word) / (in_hex ? 2 : 1);
    for (size_t i = 0; in_hex && i < size; i++)
        word[i] = (char)(nibble(word[2 * i]) * 16 + nibble(word[2 * i + 1]));
    word[size] = '\0';
    to->all[to->count++] = (bsk_header){bsk_text(name), {word, size}};
}

static bsk_bytes nth(const fields *from, const char *name, size_t n) {
    for (size_t i = 0; i < from->count; i++)
        if (strcmp(from->all[i].name.data, name) == 0 && n-- == 0) return from->all[i].value;
    return (bsk_bytes){0};
}

static const char *text(const fields *from, const char *name) {
    return nth(from, name, 0).data;
}

static int64_t number(const fields *from, const char *name) {
    return text(from, name) ? strtoll(text(from, name), NULL, 10) : 0;
}

static size_t read_headers(const fields *from, bsk_header *out) {
    size_t n = 0;
    for (; nth(from, "name", n).data; n++)
        out[n] = (bsk_header){nth(from, "name", n), nth(from, "value", n)};
    return n;
}

/* `escaped` is added to the URL, and what is found at `fetch` becomes the body. */
static bsk_err intend_http(const fields *job, bsk_storages *state, bsk_intents *intents,
                           const char *storage) {
    char escaped[64], url[16384];
    bsk_header headers[FIELDS_MAX];
    bsk_http_request request = {sizeof request, text(job, "method"),        url,
                                headers,        read_headers(job, headers), nth(job, "body", 0)};
    bsk_err err = bsk_url_escape(nth(job, "escaped", 0), escaped, sizeof escaped);
    snprintf(url, sizeof url, "%s%s", text(job, "url") ? text(job, "url") : "", escaped);
    if (!err && text(job, "fetch"))
        err = bsk_get(state, storage, nth(job, "fetch", 0), &request.body);
    if (err == BSK_ENOTFOUND) request.body = bsk_text("absent");
    else if (err) return err;
    (void)bsk_intend_http(intents, storage, &request); /* a refusal must fail the event even so */
    return BSK_OK;
}

static bsk_err intend_email(const fields *job, bsk_intents *intents, const char *storage) {
    const char *to[FIELDS_MAX], *cc[FIELDS_MAX], *bcc[FIELDS_MAX];
    for (size_t n = 0; n < FIELDS_MAX; n++) {
        to[n] = nth(job, "to", n).data;
        cc[n] = nth(job, "cc", n).data;
        bcc[n] = nth(job, "bcc", n).data;
    }
    bsk_email email = {sizeof email, to, cc, bcc, nth(job, "subject", 0), nth(job, "text", 0)};
    (void)bsk_intend_email(intents, storage, &email);
    return BSK_OK;
}

static bsk_err project(void *user, const bsk_event *event, bsk_storages *state,
                       bsk_intents *intents) {
    (void)user;
    char *line = strndup(event->payload.data, event->payload.size), *rest = line;
    if (!line) return BSK_ENOMEM;
    const char *kind = strsep(&rest, " ");
    fields job = {0};
    while (rest) add_field(&job, strsep(&rest, " "), true);
    const char *storage = text(&job, "storage") ? text(&job, "storage") : kind;
    bsk_err err = strcmp(kind, "http") == 0 ? intend_http(&job, state, intents, storage)
                                            : intend_email(&job, intents, storage);
    free(line);
    return err ? err : bsk_intend_add(intents, "done", bsk_text("jobs"), 1);
}

static bsk_err print_status(bsk_app *app) {
    bsk_projection_status status = {.size = sizeof status};
    bsk_err err = bsk_projection_get_status(app, "sender", 0, TIMEOUT_MS, &status);
    if (err) return err;
    printf("%ju|%d|%ju|%u|%s|%s", (uintmax_t)status.offset, status.rebuilding,
           (uintmax_t)status.error_offset, status.attempts,
           status.error ? bsk_err_name(status.error) : "", status.error_text);
    return BSK_OK;
}

static bsk_err print_count(bsk_app *app) {
    bsk_view_rows *page;
    bsk_err err = bsk_read_view(app, "done", NULL, TIMEOUT_MS, &page);
    if (err) return err;
    printf("%jd", (intmax_t)(page->count ? page->rows[0].number : 0));
    bsk_release(page);
    return BSK_OK;
}

static bsk_err obey(bsk_app *app, bsk_producer *jobs, const char *line) {
    if (strcmp(line, "status") == 0) return print_status(app);
    if (strcmp(line, "url") == 0) return printf("%s", bsk_net_url(net)) < 0 ? BSK_ESYSTEM : BSK_OK;
    if (strcmp(line, "count") == 0) return print_count(app);
    if (strcmp(line, "rebuild") == 0) return bsk_projection_rebuild(app, "sender", TIMEOUT_MS);
    if (strncmp(line, "skip ", 5) == 0)
        return bsk_projection_skip(app, "sender", 0, strtoull(line + 5, NULL, 10), TIMEOUT_MS);
    bsk_err err = bsk_publish(jobs, bsk_text(line), NULL, TIMEOUT_MS);
    return err ? err : bsk_producer_flush(jobs, TIMEOUT_MS);
}

/* With the setting `twin`, a second application does the same jobs through the same storages. */
static bsk_err serve(bsk_bus *bus, const fields *settings, const bsk_storage *const *storages) {
    bsk_intake intake = {sizeof intake, .stream = JOBS, .flush_ms = BSK_NONE,
                         .retry = &(bsk_backoff){.first_ms = 10, .max_ms = 50}};
    bsk_projector sender = {sizeof sender, .name = "sender", .project = project, .intake = &intake};
    bsk_view done = {sizeof done, .name = "done", .fold = BSK_COUNT, .projector = "sender"};
    bsk_schema schema = {sizeof schema,
                         "test",
                         .views = BSK_LIST(bsk_view, &done),
                         .projectors = BSK_LIST(bsk_projector, &sender),
                         .storages = storages,
                         .partitions = 1};
    bsk_app *app, *twin = NULL;
    bsk_producer *jobs = NULL;
    bsk_err err = bsk_app_open(bus, &schema, &app);
    schema.name = "twin";
    if (!err && text(settings, "twin")) err = bsk_app_open(bus, &schema, &twin);
    if (!err) err = bsk_producer_open(bus, JOBS, NULL, TIMEOUT_MS, &jobs);
    char *line = NULL;
    size_t capacity;
    while (!err && getline(&line, &capacity, stdin) > 0) {
        line[strcspn(line, "\n")] = '\0';
        err = obey(app, jobs, line);
        if (!err && (putchar('\n') == EOF || fflush(stdout))) break;
    }
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    free(line);
    bsk_producer_close(jobs);
    bsk_app_close(twin);
    bsk_app_close(app);
    return err;
}

static bsk_err open_storages(const fields *set, bsk_storage **http, bsk_storage **mail) {
    bsk_header headers[FIELDS_MAX];
    bsk_http_options web = {
        sizeof web,
        .base_url = text(set, "base"),
        .headers = headers,
        .header_count = read_headers(set, headers),
        .ca_file = text(set, "ca"),
        .proxy = text(set, "proxy"),
        .timeout_ms = number(set, "timeout"),
        .max_response_bytes = (size_t)number(set, "max_response"),
    };
    bsk_smtp_options post = {
        sizeof post,
        .sender_name = text(set, "sender_name"),
        .user = text(set, "user"),
        .password = text(set, "password"),
        .plaintext = number(set, "plaintext"),
        .ca_file = text(set, "ca"),
        .timeout_ms = number(set, "timeout"),
    };
    bsk_err err = bsk_http_open(&web, http);
    if (err || !text(set, "smtp")) return err;
    return bsk_smtp_open(text(set, "smtp"), text(set, "sender"), &post, mail);
}

int main(int argc, char **argv) {
    fields settings = {0};
    for (int i = 2; i < argc; i++) add_field(&settings, argv[i], false);
    bsk_storage *http = NULL, *mail = NULL;
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_err err = open_storages(&settings, &http, &mail);
    if (!err) err = bsk_sqlite_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err)
        err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store), &bus);
    if (!err)
        err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = "tcp://127.0.0.1:0"), &net);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    else err = serve(bus, &settings, BSK_LIST(bsk_storage, http, mail));
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    bsk_store_close(store);
    bsk_smtp_close(mail);
    bsk_http_close(http);
    return err != BSK_OK;
}
