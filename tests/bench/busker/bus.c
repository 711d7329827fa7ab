/* The workloads that pass through buskerd. */
#include "peer.h"

bsk_bus *connect_bus(const setting *run) {
    bsk_net *net;
    bsk_bus *bus;
    OK(bsk_net_start(run->rt, NULL, &net));
    OK(bsk_bus_connect(net, run->url, TIMEOUT_MS, &bus));
    return bus;
}

static bsk_producer *open_producer(const setting *run, const char *address) {
    bsk_producer *producer;
    OK(bsk_producer_open(connect_bus(run), address, NULL, TIMEOUT_MS, &producer));
    return producer;
}

static bsk_consumer *open_consumer(const setting *run, const char *address,
                                   const bsk_consumer_options *options) {
    bsk_consumer *consumer;
    OK(bsk_consumer_open(connect_bus(run), address, options, TIMEOUT_MS, &consumer));
    return consumer;
}

static void expect(bsk_bytes payload, int64_t sequence) {
    CHECK(payload.size == BROKER_SIZE && word(payload.data, 0) == sequence);
}

/* Checks and acks each message, and reports after the last. */
static void consume(bsk_consumer *consumer, int64_t n) {
    arrivals received = await_arrivals(given_shape(), n);
    ready();
    for (bool done = false; !done;) {
        bsk_delivery *delivery;
        OK(bsk_next(consumer, TIMEOUT_MS, &delivery));
        bsk_bytes payload = bsk_payload(delivery);
        done = arrived(&received, payload.data, (int64_t)payload.size);
        OK(bsk_ack(delivery, NULL));
    }
}

void topic_subscribe(const setting *run) {
    char address[64];
    snprintf(address, sizeof address, "topic:%s", all_subjects(given_shape()));
    /* Lossless, as the other peers' subscribers are. */
    consume(
        open_consumer(run, address, BSK_OPTIONS(bsk_consumer_options, .patience_ms = BSK_FOREVER)),
        run->n);
}

static void publish_one(void *producers, int64_t topic, const void *payload, size_t size) {
    bsk_producer *producer = ((bsk_producer **)producers)[topic];
    OK(bsk_publish(producer, (bsk_bytes){payload, size}, NULL, TIMEOUT_MS));
}

void topic_publish(const setting *run) {
    bsk_bus *bus = connect_bus(run);
    shape of = given_shape();
    bsk_producer **producers = calloc(of.topics, sizeof(bsk_producer *));
    CHECK(producers);
    for (int64_t i = 0; i < of.topics; i++) {
        char subject[SUBJECT_SIZE], address[64];
        name_subject(subject, of, i);
        snprintf(address, sizeof address, "topic:%s", subject);
        OK(bsk_producer_open(bus, address, NULL, TIMEOUT_MS, &producers[i]));
    }
    publish_shaped(of, run->n, producers, publish_one);
    for (int64_t i = 0; i < of.topics; i++) OK(bsk_producer_flush(producers[i], TIMEOUT_MS));
    free(producers);
}

void queue_consume(const setting *run) {
    bsk_consumer *consumer = open_consumer(run, "queue:b", NULL);
    consume(consumer, run->n);
    OK(bsk_consumer_flush(consumer, TIMEOUT_MS));
}

typedef struct {
    uint64_t count, sum; /* of the numbers of the acked messages */
} acks;

static bsk_err read_outcome(bsk_producer *producer, int64_t timeout_ms, acks *seen) {
    const bsk_outcome *outcome;
    bsk_err err = bsk_next_outcome(producer, timeout_ms, &outcome);
    if (err) return err;
    CHECK(outcome->kind == BSK_ACKED);
    seen->count += outcome->count;
    seen->sum += outcome->first * outcome->count + outcome->count * (outcome->count - 1) / 2;
    return BSK_OK;
}

void queue_produce(const setting *run) {
    bsk_producer *producer = open_producer(run, "queue:b");
    uint64_t n = run->n;
    acks seen = {0};
    int64_t payload[BROKER_SIZE / 8] = {0, now()};
    for (; payload[0] < run->n; payload[0]++) {
        OK(bsk_publish(producer, (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS));
        if (payload[0] % WINDOW == 0)
            while (read_outcome(producer, 0, &seen) == BSK_OK) {
            }
    }
    while (seen.count < n) OK(read_outcome(producer, TIMEOUT_MS, &seen));
    report_rate(run->n, payload[1]);
    CHECK(seen.count == n && seen.sum == n * (n - 1) / 2);
}

typedef struct {
    bsk_consumer *consumer;
} take_over;
static BSK_MESSAGE(take_over);

static bsk_err on_take_over(bsk_ctx *ctx, bsk_none *state, const take_over *msg) {
    (void)state;
    OK(bsk_consumer_attach(msg->consumer, ctx));
    return BSK_OK;
}

static bsk_err on_call(bsk_ctx *ctx, bsk_none *state, const bsk_delivered *call) {
    (void)ctx, (void)state;
    bsk_bytes payload = bsk_payload(call->delivery);
    OK(bsk_ack(call->delivery, &payload));
    return BSK_OK;
}
BSK_ACTOR(responder, bsk_none, (take_over, on_take_over), (bsk_delivered, on_call));

/* An actor answers, as a callback does for NATS. */
void broker_echo(const setting *run) {
    take_over start = {open_consumer(run, "queue:b", NULL)};
    OK(bsk_spawn(run->rt, BSK_ZERO_STATE(responder), BSK_MSG(take_over, &start), NULL, NULL));
}

void broker_rtt(const setting *run) {
    bsk_producer *producer = open_producer(run, "queue:b");
    int64_t *samples_ns = calloc(WARMUP + run->n, sizeof *samples_ns);
    CHECK(samples_ns);
    int64_t payload[BROKER_SIZE / 8] = {0};
    for (int64_t i = 0; i < WARMUP + run->n; i++) {
        bsk_buf *reply;
        int64_t t0 = now();
        payload[0] = i;
        OK(bsk_call(producer, (bsk_bytes){payload, sizeof payload}, NULL, TIMEOUT_MS, &reply));
        expect(bsk_buf_bytes(reply), i);
        bsk_buf_unref(reply);
        samples_ns[i] = now() - t0;
    }
    report_latency(samples_ns, run->n);
    free(samples_ns);
}
