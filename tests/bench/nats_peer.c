/* NATS core and JetStream through nats.c.  Tuning: 256 KiB I/O buffers, no
 * client pending limits, SendAsap where the time of one message counts (skips the
 * flusher's delay), a pull consumer that fetches large batches and sends its
 * acks asynchronously.  The server's max_pending is raised in peers.py. */
#include "shapes.h"
#include <nats/nats.h>
#include <semaphore.h>

#define OK(call) CHECK((call) == NATS_OK)
enum { TIMEOUT_MS = 30000, BATCH = WINDOW };

static natsConnection *nc;
static int64_t n, seen, payload[BROKER_SIZE / 8];
static sem_t done;
static arrivals received;

static void expect(natsMsg *m, int64_t seq) {
    CHECK(natsMsg_GetDataLength(m) == BROKER_SIZE && word(natsMsg_GetData(m), 0) == seq);
}

static void on_message(natsConnection *c, natsSubscription *s, natsMsg *m, void *arg) {
    (void)c, (void)s, (void)arg;
    if (arrived(&received, natsMsg_GetData(m), natsMsg_GetDataLength(m))) sem_post(&done);
    natsMsg_Destroy(m);
}

static void on_request(natsConnection *c, natsSubscription *s, natsMsg *m, void *arg) {
    (void)s, (void)arg;
    OK(natsConnection_Publish(c, natsMsg_GetReply(m), natsMsg_GetData(m),
                              natsMsg_GetDataLength(m)));
    natsMsg_Destroy(m);
}

static void serve(natsMsgHandler handler) {
    natsSubscription *sub;
    sem_init(&done, 0, 0);
    received = await_arrivals(given_shape(), n);
    OK(natsConnection_Subscribe(&sub, nc, all_subjects(received.of), handler, NULL));
    OK(natsSubscription_SetPendingLimits(sub, -1, -1));
    OK(natsConnection_Flush(nc));
    ready();
    sem_wait(&done);
}

static void publish_one(void *subjects, int64_t topic, const void *data, size_t size) {
    OK(natsConnection_Publish(nc, (char *)subjects + topic * SUBJECT_SIZE, data, size));
}

static void publish(void) {
    shape of = given_shape();
    char *subjects = calloc(of.topics, SUBJECT_SIZE);
    CHECK(subjects);
    for (int64_t i = 0; i < of.topics; i++) name_subject(subjects + i * SUBJECT_SIZE, of, i);
    publish_shaped(of, n, subjects, publish_one);
    OK(natsConnection_FlushTimeout(nc, TIMEOUT_MS));
    free(subjects);
}

static void broker_rtt(void) {
    int64_t *ns = calloc(WARMUP + n, sizeof *ns);
    for (int64_t i = 0; i < WARMUP + n; i++) {
        natsMsg *m;
        int64_t t0 = now();
        payload[0] = i;
        OK(natsConnection_Request(&m, nc, "b", payload, sizeof payload, TIMEOUT_MS));
        expect(m, i);
        natsMsg_Destroy(m);
        ns[i] = now() - t0;
    }
    report_latency(ns, n);
    free(ns);
}

static void on_refused(jsCtx *js, jsPubAckErr *e, void *arg) {
    (void)js, (void)e, (void)arg;
    CHECK(!"publish refused");
}

static jsCtx *open_stream(void) {
    jsCtx *js;
    jsOptions o;
    jsOptions_Init(&o);
    o.Wait = o.PublishAsync.StallWait = TIMEOUT_MS;
    o.PublishAsync.MaxPending = WINDOW;
    o.PublishAsync.ErrHandler = on_refused;
    OK(natsConnection_JetStream(&js, nc, &o));
    jsStreamConfig c;
    jsStreamConfig_Init(&c);
    c.Name = "b"; /* also its only subject */
    c.Storage = js_FileStorage;
    OK(js_AddStream(NULL, js, &c, NULL, NULL));
    return js;
}

static void fill(jsCtx *js) {
    for (payload[0] = 0; payload[0] < n; payload[0]++)
        OK(js_PublishAsync(js, "b", payload, sizeof payload, NULL));
    OK(js_PublishAsyncComplete(js, NULL));
}

static void fill_sync(jsCtx *js) {
    for (payload[0] = 0; payload[0] < n; payload[0]++)
        OK(js_Publish(NULL, js, "b", payload, sizeof payload, NULL, NULL));
}

static void durable_publish(void (*how)(jsCtx *)) {
    jsCtx *js = open_stream();
    jsStreamInfo *info;
    int64_t t0 = now();
    how(js);
    report_rate(n, t0);
    OK(js_GetStreamInfo(&info, js, "b", NULL, NULL));
    CHECK((int64_t)info->State.Msgs == n);
}

static void crowd_publish(void) {
    jsCtx *js = open_stream();
    int64_t t0 = start_together();
    fill_sync(js);
    report_rate(n, t0);
}

static void durable_consume(void) {
    jsCtx *js = open_stream();
    fill(js);
    natsSubscription *sub;
    jsSubOptions o;
    jsSubOptions_Init(&o);
    o.Config.AckPolicy = js_AckExplicit;
    o.Config.MaxAckPending = n;
    OK(js_PullSubscribe(&sub, js, "b", "g", NULL, &o, NULL));
    int64_t t0 = now();
    while (seen < n) {
        natsMsgList list;
        OK(natsSubscription_Fetch(&list, sub, n - seen < BATCH ? n - seen : BATCH, TIMEOUT_MS,
                                  NULL));
        for (int i = 0; i < list.Count; i++) {
            expect(list.Msgs[i], seen++);
            OK(natsMsg_Ack(list.Msgs[i], NULL));
        }
        natsMsgList_Destroy(&list);
    }
    for (int64_t pending = 1; pending;) { /* until the server has applied every ack */
        jsConsumerInfo *info;
        OK(js_GetConsumerInfo(&info, js, "b", "g", NULL, NULL));
        pending = info->NumAckPending + info->NumPending;
        jsConsumerInfo_Destroy(info);
        CHECK(now() - t0 < TIMEOUT_MS * INT64_C(1000000));
        if (pending) nats_Sleep(1);
    }
    report_rate(n, t0);
}

int main(int argc, char **argv) {
    CHECK(argc >= 4);
    const char *role = argv[1];
    n = parse_number(argv[2]);
    char url[64];
    snprintf(url, sizeof url, "nats://127.0.0.1:%s", argv[3]);
    natsOptions *o;
    OK(natsOptions_Create(&o));
    OK(natsOptions_SetURL(o, url));
    OK(natsOptions_SetAllowReconnect(o, false));
    OK(natsOptions_SetIOBufSize(o, 256 * 1024));
    OK(natsOptions_SetSendAsap(o, !strcmp(role, "broker_echo") || !strcmp(role, "broker_rtt") ||
                                      !strcmp(role, "durable_publish_sync") ||
                                      !strcmp(role, "crowd_publish") || given_shape().rate));
    OK(natsConnection_Connect(&nc, o));

    if (!strcmp(role, "subscribe")) serve(on_message);
    else if (!strcmp(role, "broker_echo")) serve(on_request);
    else if (!strcmp(role, "publish")) publish();
    else if (!strcmp(role, "broker_rtt")) broker_rtt();
    else if (!strcmp(role, "durable_publish")) durable_publish(fill);
    else if (!strcmp(role, "durable_publish_sync")) durable_publish(fill_sync);
    else if (!strcmp(role, "durable_consume")) durable_consume();
    else if (!strcmp(role, "crowd_publish")) crowd_publish();
    else CHECK(!"known role");
    _Exit(0);
}
