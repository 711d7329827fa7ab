#include "leases.h"

#include "base/options.h"
#include "base/text.h"
#include "program/message_json.h"
#include "program/token.h"
#include "program/units.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

enum { IDLE_MS = 5000, MOST_WORKERS = 16384 };
enum { MOST_LEASED_PAYLOADS = 16 }; /* of the largest size; more of smaller ones */
/* A job that is there already takes a moment to come, perhaps from disk. */
enum { SHORTEST_WAIT_MS = 250 };

/* The workers with the same address and options. */
typedef struct {
    bsk_entry entry;
    bsk_list idle;
    size_t workers;
    char key[]; /* begins with the address and a NUL */
} worker_pool;

struct lease_worker {
    bsk_entry entry; /* in the server's leases while it has a job */
    bsk_item listed, idle;
    api_watcher watcher;
    api_timer timer;
    api_server *server;
    worker_pool *pool;
    bsk_consumer *consumer;
    bool subscribed;
    lease_taker *taker;
    bsk_delivery *job;
    bool awaits_confirmation;
    lease_settler *settler;
    http_caller caller;
    int64_t lease_ms;
    char token[LEASE_TOKEN_LENGTH + 1];
};

static bool is_idle(const lease_worker *self) {
    return bsk_list_has(&self->pool->idle, &self->idle);
}

static void part_from_taker(lease_worker *self) {
    if (self->taker) self->taker->worker = NULL;
    self->taker = NULL;
}

/* Gives the job, for the caller to settle. */
static bsk_delivery *end_lease(lease_worker *self) {
    bsk_delivery *job = self->job;
    self->job = NULL;
    self->server->leased_bytes -= bsk_payload(job).size;
    bsk_table_remove(&self->server->leases, NULL, &self->entry);
    part_from_taker(self);
    return job;
}

static void tell_settler(lease_worker *self, bsk_err result) {
    lease_settler *settler = self->settler;
    self->settler = NULL;
    if (!settler) return;
    settler->worker = NULL;
    settler->done(settler, result);
}

/* A job that it has in hand spends an attempt. */
static void close_worker(lease_worker *self) {
    api_server *server = self->server;
    if (self->job) end_lease(self);
    part_from_taker(self);
    if (self->settler)
        tell_settler(self, bsk_fail(BSK_EUNKNOWN, "%s has not confirmed it", self->pool->key));
    api_timer_set(server, &self->timer, BSK_FOREVER);
    bsk_consumer_close(self->consumer);
    if (is_idle(self)) bsk_list_remove(&self->pool->idle, &self->idle);
    bsk_list_remove(&server->workers, &self->listed);
    server->worker_count--;
    if (!--self->pool->workers) {
        bsk_table_remove(&server->worker_pools, NULL, &self->pool->entry);
        free(self->pool);
    }
    free(self);
}

/* Its lease has run out, its confirmation is overdue, or it has been idle for long. */
static void on_timer(api_timer *timer) {
    close_worker(BSK_CONTAINER(timer, lease_worker, timer));
}

/* A worker that reconnected would make a stream anew that an operator has just removed. */
static void become_idle(lease_worker *self) {
    if (!self->subscribed || self->server->phase != API_SERVING) {
        close_worker(self);
        return;
    }
    bsk_consumer_set_reconnect(self->consumer, false);
    bsk_list_insert(&self->pool->idle, NULL, &self->idle);
    api_timer_set(self->server, &self->timer, IDLE_MS);
}

static void give_back(lease_worker *self) {
    bsk_postpone(end_lease(self), 0);
}

static void await_confirmation(lease_worker *self) {
    bsk_err err = bsk_consumer_flush(self->consumer, 0);
    if (err == BSK_ETIMEOUT) return;
    self->awaits_confirmation = false;
    tell_settler(self, err ? BSK_EUNKNOWN : BSK_OK);
    become_idle(self);
}

/* Taking. */

static bsk_err check_room(const api_server *server) {
    if (server->leased_bytes / MOST_LEASED_PAYLOADS < BSK_MAX(server->broker.max_payload, MIB))
        return BSK_OK;
    return bsk_fail(BSK_EFULL, "the jobs under lease are too large in all; settle some");
}

static json_t *describe_job(const lease_worker *self) {
    json_t *object = message_to_json(self->job);
    if (!json_object_set_new(object, "token", json_string(self->token))) return object;
    json_decref(object);
    return NULL;
}

static void lease_out(lease_worker *self, bsk_delivery *job) {
    api_server *server = self->server;
    api_request *request = api_request_of(self->taker);
    bsk_consumer_drain(self->consumer);
    self->job = job;
    server->leased_bytes += bsk_payload(job).size;
    bsk_table_add(&server->leases, NULL, &self->entry, bsk_text(self->token));
    api_timer_set(server, &self->timer, self->lease_ms);
    api_stop_waiting_for_messages(request);
    api_answer_json(request, MHD_HTTP_OK, describe_job(self));
}

static void begin_waiting(const lease_worker *self) {
    api_timer_set(self->server, &api_request_of(self->taker)->deadline,
                  BSK_MAX(self->taker->query.wait_ms, SHORTEST_WAIT_MS));
}

static void on_refused(lease_worker *self, const bsk_bus_event *event) {
    if (self->taker && !self->job) {
        api_request *request = api_request_of(self->taker);
        api_stop_waiting_for_messages(request);
        api_fail(request, bsk_fail(event->code, "%s: %s", event->address, event->reason));
    }
    close_worker(self);
}

static void on_event(api_watcher *watcher, const bsk_bus_event *event) {
    lease_worker *self = BSK_CONTAINER(watcher, lease_worker, watcher);
    if (event->kind == BSK_BUS_REFUSED || (event->kind == BSK_BUS_DISCONNECTED && is_idle(self))) {
        on_refused(self, event);
        return;
    }
    bool waits = self->taker && !self->job;
    if (event->kind == BSK_BUS_CONNECTED && waits) begin_waiting(self);
    if (event->kind != BSK_BUS_READY) self->subscribed = event->kind == BSK_BUS_CONNECTED;
    /* An HTTP worker has nowhere to hear of these, and a lease that they end gives 410. */
    while (!bsk_next_error(self->consumer, 0, &(const bsk_channel_error *){0})) continue;
    if (waits && check_room(self->server)) { /* other takes have filled it since this began */
        api_give_up(api_request_of(self->taker), BSK_EFULL);
        return;
    }
    bsk_delivery *job;
    bsk_next(self->consumer, 0, &job); /* only one that waits is sent any */
    if (job && waits) lease_out(self, job);
    else if (job) bsk_postpone(job, 0);
    if (self->awaits_confirmation) await_confirmation(self);
}

static bsk_err add_texts(bsk_buffer *key, const char *const *texts, size_t count) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++) {
        const bsk_bytes parts[] = {bsk_text(texts[i]), {"", 1}};
        err = bsk_buffer_append_all(key, NULL, parts, BSK_COUNT_OF(parts));
    }
    return err;
}

static bsk_err make_pool_key(const lease_taker *taker, bsk_buffer *key) {
    const bsk_consumer_options *options = &taker->query.options;
    const char *names[] = {taker->query.address, options->group, taker->query.from};
    const int64_t numbers[] = {options->ordered, taker->retry.attempts, taker->retry.first_ms,
                               (int64_t)options->match_key_count};
    bsk_err err = add_texts(key, names, BSK_COUNT_OF(names));
    if (!err) err = bsk_buffer_append(key, NULL, BSK_KEY(numbers));
    if (!err) err = add_texts(key, options->match_keys, options->match_key_count);
    return err ? err : add_texts(key, options->match_types, options->match_type_count);
}

static worker_pool *new_pool(api_server *server, bsk_bytes key) {
    worker_pool *pool = calloc(1, sizeof *pool + key.size);
    if (!pool) return NULL;
    memcpy(pool->key, key.data, key.size);
    bsk_table_add(&server->worker_pools, NULL, &pool->entry, (bsk_bytes){pool->key, key.size});
    return pool;
}

static bsk_err open_worker(api_server *server, worker_pool *pool, bsk_bytes key,
                           const lease_taker *taker, lease_worker **out) {
    if (server->worker_count >= MOST_WORKERS)
        return bsk_fail(BSK_EFULL, "this broker has %d takes and leases already", MOST_WORKERS);
    lease_worker *self = malloc(sizeof *self);
    if (!self || !(pool = pool ? pool : new_pool(server, key))) {
        free(self);
        return bsk_no_memory();
    }
    *self = (lease_worker){
        .watcher = {on_event}, .timer.fire = on_timer, .server = server, .pool = pool};
    pool->workers++;
    server->worker_count++;
    bsk_list_append(&server->workers, &self->listed);
    bsk_consumer_options options = taker->query.options;
    options.hold = 1;
    options.deadline_ms = BSK_FOREVER;
    bsk_err err = bsk_consumer_open(server->bus, pool->key, &options, 0, &self->consumer);
    if (!err) err = bsk_bus_watch_consumer(server->bus, self->consumer, &self->watcher);
    if (err) close_worker(self);
    else *out = self;
    return err;
}

static bsk_err find_worker(api_server *server, const lease_taker *taker, lease_worker **out) {
    bsk_buffer key = {0};
    bsk_err err = make_pool_key(taker, &key);
    worker_pool *pool =
        err ? NULL : BSK_TABLE_FIND(&server->worker_pools, bsk_buffer_bytes(&key), worker_pool);
    if (pool && pool->idle.first) {
        *out = BSK_OWNER(pool->idle.first, lease_worker, idle);
        bsk_list_remove(&pool->idle, &(*out)->idle);
        api_timer_set(server, &(*out)->timer, BSK_FOREVER);
        bsk_consumer_set_reconnect((*out)->consumer, true);
        bsk_consumer_end_drain((*out)->consumer);
    } else if (!err) {
        err = open_worker(server, pool, bsk_buffer_bytes(&key), taker, out);
    }
    bsk_buffer_free(&key, NULL);
    return err;
}

bsk_err lease_take(lease_taker *taker) {
    api_request *request = api_request_of(taker);
    api_server *server = request->server;
    if (check_room(server)) return BSK_EFULL;
    char token[LEASE_TOKEN_LENGTH + 1] = "";
    int length = snprintf(token, sizeof token, "%016" PRIx64 ".", bsk_this_node(server->broker.rt));
    lease_worker *self = NULL;
    bsk_err err = random_hex(LEASE_SECRET_BYTES, token + length);
    if (!err) err = find_worker(server, taker, &self);
    if (!self) return err;
    memcpy(self->token, token, sizeof token);
    self->caller = request->caller;
    self->lease_ms = taker->lease_ms;
    self->taker = taker;
    taker->worker = self;
    if (self->subscribed) begin_waiting(self);
    else api_timer_set(server, &request->deadline, OPEN_MS);
    return BSK_OK;
}

void lease_take_ended(lease_taker *taker, bool delivered) {
    lease_worker *self = taker->worker;
    if (!self) return;
    part_from_taker(self);
    if (self->job && delivered) return;
    if (self->job) give_back(self);
    else bsk_consumer_drain(self->consumer);
    become_idle(self);
}

bool lease_taker_is_subscribed(const lease_taker *taker) {
    return taker->worker && taker->worker->subscribed;
}

/* Settling. */

static bsk_err give_verdict(bsk_delivery *job, const lease_order *order) {
    bsk_bytes data = {order->data.data, order->data.len};
    if (order->kind == LEASE_ORDER(ACK)) return bsk_ack(job, &data);
    if (order->kind == LEASE_ORDER(POSTPONE)) return bsk_postpone(job, order->ms);
    char reason[1025];
    snprintf(reason, sizeof reason, "%.*s", BSK_SHOW(data));
    if (order->kind == LEASE_ORDER(GIVE_UP)) return bsk_give_up(job, reason);
    return order->ms ? bsk_nack_after(job, reason, order->ms) : bsk_nack(job, reason);
}

static bsk_err extend(lease_worker *self, int64_t ms) {
    bsk_err err = bsk_extend(self->job, 0); /* it fails if the job can no longer be settled */
    if (ms > 0) self->lease_ms = BSK_MIN(ms, LONGEST_WAIT_MS);
    api_timer_set(self->server, &self->timer, err ? 0 : self->lease_ms);
    return err == BSK_EUNREACHABLE ? BSK_ENOTFOUND : err;
}

void lease_settle(api_server *server, const lease_order *order, lease_settler *settler) {
    bsk_bytes token = {order->token.data, order->token.len};
    bsk_bytes caller = {order->caller.data, order->caller.len};
    lease_worker *self = BSK_TABLE_FIND(&server->leases, token, lease_worker);
    if (!self) {
        settler->done(settler, bsk_fail(BSK_ENOTFOUND, LEASE_GONE));
    } else if (!bsk_bytes_equal(caller, bsk_text(self->caller.name))) {
        settler->done(settler, bsk_fail(BSK_EDENIED, "the job was taken under another name"));
    } else if (order->kind == LEASE_ORDER(EXTEND)) {
        settler->done(settler, extend(self, order->ms));
    } else {
        self->settler = settler;
        settler->worker = self;
        bsk_err err = give_verdict(end_lease(self), order);
        if (err) tell_settler(self, err == BSK_EUNREACHABLE ? BSK_ENOTFOUND : err);
        self->awaits_confirmation = true;
        api_timer_set(server, &self->timer, OPEN_MS);
        await_confirmation(self);
    }
}

void lease_settler_leave(lease_settler *settler) {
    if (settler->worker) settler->worker->settler = NULL;
    settler->worker = NULL;
}

void leases_end_revoked(api_server *server) {
    BSK_FOR_EACH (lease_worker, each, &server->workers, listed) {
        if (!each->job || !api_check_consume(server, &each->caller, each->pool->key)) continue;
        give_back(each);
        become_idle(each);
    }
}

/* A broker that stops is no fault of the jobs, so they spend no attempt. */
void leases_wind_down(api_server *server) {
    BSK_FOR_EACH (lease_worker, each, &server->workers, listed) {
        if (server->phase == API_CLOSING && each->job) give_back(each);
        if (server->phase == API_CLOSING || is_idle(each)) close_worker(each);
    }
}
