/* Requests to the HTTP API of a bus on a store in memory, over loopback. Form feeds separate them.
 * Each is a method and a target, headers on a line each, an empty line and a body, and $ in a
 * target stands for the latest lease's token. Whatever they say, each answer has a documented
 * status, each error is JSON that names its cause, and afterwards the API still publishes. */
#include "fuzz/driver/fuzz.h"
#include "service/api/api.h"
#include "service/http/address.h"
#include "support/memory_store.h"

#include <busker/stream.h>
#include <errno.h>
#include <jansson.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_REQUESTS = 8, ANSWER_BYTES = 1 << 16, MAX_PAYLOAD = 1024 };
enum { BRIEF_MS = 20 };

static bool saw_ack;

/* A request may wait for ever, so its client soon leaves. No seed does, so those get time. */
static int wait_ms = BRIEF_MS;

typedef struct {
    ip_address address;
    char token[256];
} client;

static char *text_of(const client *self, char *request) {
    char *line = strsep(&request, "\n"), *before_token = strsep(&line, "$"), *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    fprintf(out, "%s%s%s HTTP/1.1\r\nConnection: close\r\n", before_token, line ? self->token : "",
            line ? line : "");
    while ((line = strsep(&request, "\n")) && *line) fprintf(out, "%s\r\n", line);
    const char *body = request ? request : "";
    fprintf(out, "Host: 127.0.0.1\r\nContent-Length: %zu\r\n\r\n%s", strlen(body), body);
    fclose(out);
    char *copy = scratch_text(bsk_text(text));
    free(text);
    return copy;
}

/* NULL unless the answer came whole. The reset leaves no port waiting to be used again. */
static char *exchange(const client *self, const char *text, int timeout_ms) {
    struct pollfd peer = {.fd = socket(AF_INET, SOCK_STREAM, 0), .events = POLLIN};
    setsockopt(peer.fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (connect(peer.fd, &self->address.any, sizeof self->address.v4) != 0)
        fail_msg("connect: %s", strerror(errno));
    send(peer.fd, text, strlen(text), MSG_NOSIGNAL);
    char *answer = scratch(ANSWER_BYTES + 1);
    size_t size = 0;
    ssize_t got = 1;
    while (size < ANSWER_BYTES && poll(&peer, 1, timeout_ms) == 1 &&
           (got = recv(peer.fd, answer + size, ANSWER_BYTES - size, 0)) > 0)
        size += (size_t)got;
    close(peer.fd);
    answer[size] = '\0';
    return got == 0 && strstr(answer, "\r\n\r\n") ? answer : NULL;
}

static void check_error(long status, const json_t *object) {
    char documented[8];
    snprintf(documented, sizeof documented, " %ld", status);
    assert_non_null(strstr(" 400 401 403 404 405 409 410 413 502 503 504", documented));
    assert_true(json_string_length(json_object_get(object, "error")) > 0);
    assert_true(json_string_length(json_object_get(object, "message")) > 0);
}

/* Gives the status. */
static long check_answer(client *self, char *answer, bool is_head) {
    long status = strtol(answer + strlen("HTTP/1.1"), NULL, 10);
    char *body = strstr(answer, "\r\n\r\n");
    *body = '\0';
    body += strlen("\r\n\r\n");
    assert_null(strcasestr(answer, "\nAccess-Control-"));
    bool is_librarys_own = strncasecmp(body, "<html>", strlen("<html>")) == 0;
    if (status == 100 || is_head || is_librarys_own) return status;
    json_t *object = json_loads(body, JSON_ALLOW_NUL, NULL);
    const char *token = json_string_value(json_object_get(object, "token"));
    if (token) snprintf(self->token, sizeof self->token, "%s", token);
    if (status != 200 && status != 204) check_error(status, object);
    else if (strstr(answer, "application/json\r")) assert_true(json_is_object(object));
    json_decref(object);
    return status;
}

static void talk(client *self, char *requests) {
    for (int i = 0; requests && i < MOST_REQUESTS; i++) {
        char *text = text_of(self, strsep(&requests, "\f")),
             *answer = exchange(self, text, wait_ms);
        bool is_head = strncasecmp(text + strspn(text, "\r\n"), "HEAD", strlen("HEAD")) == 0;
        if (answer && check_answer(self, answer, is_head) == 200)
            saw_ack |= strstr(text, "/v1/ack") != NULL;
    }
    char last[] = "POST /v1/publish?address=topic:last";
    char *answer = exchange(self, text_of(self, last), PATIENCE_MS);
    assert_non_null(answer);
    assert_int_equal(check_answer(self, answer, false), 200);
}

static void run(bsk_bytes input) {
    const api_settings settings = {.address = "127.0.0.1:0", .hosts = &(text_list){0}};
    token_store tokens = {.lock = PTHREAD_MUTEX_INITIALIZER};
    bsk_store *store = memory_store_new();
    bsk_runtime *rt;
    bsk_bus *bus;
    api_server *api;
    assert_ok(bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 1, .spin_us = BSK_NONE), &rt));
    assert_ok(bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store), &bus));
    assert_ok(bsk_retain_latest(bus, "stream:s", true, PATIENCE_MS));
    assert_ok(api_open(&settings, &api));
    assert_ok(
        api_serve(api, (api_broker){.rt = rt, .tokens = &tokens, .max_payload = MAX_PAYLOAD}));
    client self = {0};
    assert_ok(ip_find(api_url(api) + strlen("http://"), &self.address));
    /* libFuzzer's alarm would interrupt the client's calls. Their waits have limits of their own.
     */
    sigset_t alarm;
    sigemptyset(&alarm);
    sigaddset(&alarm, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &alarm, NULL);
    talk(&self, scratch_text(input));
    pthread_sigmask(SIG_UNBLOCK, &alarm, NULL);
    api_close(api);
    bsk_bus_close(bus);
    assert_ok(bsk_shutdown(rt, PATIENCE_MS));
    bsk_store_close(store);
}

#define PUBLISH "POST /v1/publish?address=stream:s"
#define TAKE "\fPOST /v1/take?address=stream:s&group=g"

static void seed(void (*offer)(bsk_bytes)) {
    wait_ms = PATIENCE_MS;
    offer(bsk_text(PUBLISH "&key=k&type=t&header=a%3Db&expect=none\nIdempotency-Key: i\n\nx"
                           "\fGET /v1/latest?address=stream:s&key=k"
                           "\fGET /v1/read?address=stream:s&from=0&limit=1&match_key=*&wait=1s"
                           "\f" PUBLISH
                           "&key=k&delete&delay=1ms&schedule=n&expires=1h&timeout=9s"));
    offer(bsk_text(PUBLISH "\nContent-Type: application/jsonl\nIdempotency-Key: i\n\n"
                           "{\"payload\":\"a\"}\n{\"payload_base64\":\"/w==\",\"key\":\"k\"}\n"
                           "\fGET /v1/read?address=stream:s&limit=1\nAccept: text/event-stream\n"
                           "Last-Event-ID: 0000000000000003-1"));
    offer(bsk_text("POST /v1/call?address=queue:q&timeout=1ms\n\nx"
                   "\fPOST /v1/publish?address=queue:q&timeout=1ms\nAuthorization: Bearer x"
                   "\fGET /v1/read?address=topic:a.>&wait=1ms"
                   "\fGET /v1/take\nOrigin: http://localhost\nSec-Fetch-Site: cross-site"));
    offer(bsk_text(PUBLISH "\n\nx" TAKE "&lease=1m&ordered&attempts=3&backoff=1ms&from=start"
                           "\fPOST /v1/extend?token=$&lease=9s"
                           "\fPOST /v1/nack?token=$&delay=1ms\n\nwhy" TAKE "&ordered"
                           "\fPOST /v1/ack?token=$\n\nreply"));
    wait_ms = BRIEF_MS;
}

const fuzz_target the_target = {run, seed, .reached = &saw_ack};
