/* Redis pub/sub and streams through hiredis.  Tuning: everything is pipelined;
 * PUBLISH runs with CLIENT REPLY OFF; XADDs go in MULTI/EXEC groups, two groups
 * in flight, so the server syncs once per group and not once per socket read;
 * one XACK names all ids of a batch and travels with the next XREADGROUP. */
#include "shapes.h"
#include <hiredis/hiredis.h>

enum { GROUP = WINDOW / 2, BATCH = WINDOW };

static redisContext *c;
static int64_t n, payload[BROKER_SIZE / 8];

#define APPEND(...) CHECK(redisAppendCommand(c, __VA_ARGS__) == REDIS_OK)

static redisReply *reply(int type) {
    redisReply *r;
    CHECK(redisGetReply(c, (void **)&r) == REDIS_OK && r->type == type);
    return r;
}

static void skip(int type) {
    freeReplyObject(reply(type));
}

static void expect_integer(int64_t value) {
    redisReply *r = reply(REDIS_REPLY_INTEGER);
    CHECK(r->integer == value);
    freeReplyObject(r);
}

static void expect(redisReply *r, int64_t seq) {
    CHECK(r->len == BROKER_SIZE && word(r->str, 0) == seq);
}

static void flush(void) {
    for (int done = 0; !done;) CHECK(redisBufferWrite(c, &done) == REDIS_OK);
}

/* Appends a command that ends in the payload, without formatting it anew. */
static void append_payload(const char *head, int64_t seq) {
    char command[256];
    size_t k = strlen(head);
    payload[0] = seq;
    memcpy(command, head, k + 1);
    memcpy(command + k, payload, BROKER_SIZE);
    memcpy(command + k + BROKER_SIZE, "\r\n", 3);
    CHECK(redisAppendFormattedCommand(c, command, k + BROKER_SIZE + 2) == REDIS_OK);
}
#define PUBLISH "*3\r\n$7\r\nPUBLISH\r\n$1\r\nb\r\n$128\r\n"
#define XADD "*5\r\n$4\r\nXADD\r\n$1\r\nb\r\n$1\r\n*\r\n$1\r\nd\r\n$128\r\n"

static void subscribe(void) {
    APPEND("SUBSCRIBE b");
    skip(REDIS_REPLY_ARRAY);
    ready();
    int64_t t0 = 0;
    for (int64_t i = 0; i < n; i++) {
        redisReply *r = reply(REDIS_REPLY_ARRAY);
        expect(r->element[2], i);
        t0 = word(r->element[2]->str, 1);
        freeReplyObject(r);
    }
    report_rate(n, t0);
}

static void publish(void) {
    APPEND("CLIENT REPLY OFF");
    payload[1] = now();
    for (int64_t i = 0; i < n; i++) {
        append_payload(PUBLISH, i);
        if (i % 256 == 255) flush();
    }
    APPEND("CLIENT REPLY ON");
    skip(REDIS_REPLY_STATUS);
}

static void fill(void) {
    for (int64_t sent = 0, confirmed = 0; confirmed < n;) {
        while (sent < n && sent + GROUP - confirmed <= WINDOW) {
            APPEND("MULTI");
            for (int i = 0; i < GROUP && sent < n; i++) append_payload(XADD, sent++);
            APPEND("EXEC");
            flush();
        }
        size_t k = n - confirmed < GROUP ? n - confirmed : GROUP;
        for (size_t i = 0; i <= k; i++) skip(REDIS_REPLY_STATUS); /* OK, QUEUED... */
        redisReply *ids = reply(REDIS_REPLY_ARRAY);
        CHECK(ids->elements == k);
        for (size_t i = 0; i < k; i++) CHECK(ids->element[i]->type == REDIS_REPLY_STRING);
        freeReplyObject(ids);
        confirmed += k;
    }
}

static void fill_sync(void) {
    for (int64_t i = 0; i < n; i++) {
        append_payload(XADD, i);
        skip(REDIS_REPLY_STRING);
    }
}

static void durable_publish(void (*how)(void)) {
    int64_t t0 = now();
    how();
    report_rate(n, t0);
    APPEND("XLEN b");
    expect_integer(n);
}

static void crowd_publish(void) {
    int64_t t0 = start_together();
    fill_sync();
    report_rate(n, t0);
}

static void durable_consume(void) {
    static const char *xack[3 + BATCH] = {"XACK", "b", "g"};
    fill();
    APPEND("XGROUP CREATE b g 0");
    skip(REDIS_REPLY_STATUS);
    int64_t t0 = now();
    size_t k = 0;
    for (int64_t seen = 0; seen < n;) {
        APPEND("XREADGROUP GROUP g c COUNT %d STREAMS b >", BATCH);
        flush();
        if (k) expect_integer(k); /* the previous XACK */
        redisReply *r = reply(REDIS_REPLY_ARRAY), *entries = r->element[0]->element[1];
        k = entries->elements;
        for (size_t i = 0; i < k; i++) {
            redisReply **entry = entries->element[i]->element;
            expect(entry[1]->element[1], seen++);
            xack[3 + i] = entry[0]->str;
        }
        CHECK(redisAppendCommandArgv(c, 3 + k, xack, NULL) == REDIS_OK);
        freeReplyObject(r);
    }
    expect_integer(k);
    report_rate(n, t0);
    APPEND("XPENDING b g");
    CHECK(reply(REDIS_REPLY_ARRAY)->element[0]->integer == 0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    const char *role = argv[1];
    n = parse_number(argv[2]);
    c = unix_socket() ? redisConnectUnix(unix_socket())
                      : redisConnect("127.0.0.1", (int)parse_number(argv[3]));
    CHECK(c && !c->err);
    c->reader->maxbuf = 0; /* keep the read buffer between replies */

    if (!strcmp(role, "subscribe")) subscribe();
    else if (!strcmp(role, "publish")) publish();
    else if (!strcmp(role, "durable_publish")) durable_publish(fill);
    else if (!strcmp(role, "durable_publish_sync")) durable_publish(fill_sync);
    else if (!strcmp(role, "durable_consume")) durable_consume();
    else if (!strcmp(role, "crowd_publish")) crowd_publish();
    else CHECK(!"known role");
    return 0;
}
