/* GET /v1/latest. The library's call blocks, so an actor on the blocking pool makes it. */
#include "program/message_json.h"
#include "request.h"

#include <busker/busker.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

/* It belongs to the actor until that posts it. */
typedef struct lookup {
    api_task task;
    api_server *server;
    struct getting *asker; /* only for the API's thread; NULL if the request has ended */
    int64_t deadline_ms;
    bsk_err err;
    char detail[BSK_TEXT_MAX];
    bsk_buffer json;
    bsk_bytes key;
    char address[]; /* and then the key */
} lookup;

typedef struct getting {
    const char *address, *key;
    lookup *pending;
} getting;

typedef struct {
    lookup *job;
} latest_getter_state;
static BSK_MESSAGE(latest_getter_state);

static bsk_err look_up(bsk_ctx *ctx, latest_getter_state *self, const bsk_started *started) {
    (void)started;
    lookup *job = self->job;
    bsk_delivery *value = NULL;
    int64_t left_ms = job->deadline_ms - bsk_now_ms(ctx);
    job->err = left_ms > 0
                   ? bsk_get_latest(job->server->bus, job->address, job->key, left_ms, &value)
                   : BSK_ETIMEOUT;
    if (!job->err) job->err = message_print(value, (message_format){.json = true}, &job->json);
    snprintf(job->detail, sizeof job->detail, "%s", bsk_detail());
    bsk_latest_free(value);
    api_post(job->server, &job->task);
    bsk_stop(ctx, bsk_self(ctx));
    return BSK_OK;
}
BSK_ACTOR(api_latest_getter, latest_getter_state, (bsk_started, look_up));

static void on_looked_up(api_task *task) {
    lookup *job = BSK_CONTAINER(task, lookup, task);
    job->server->awaited_tasks--;
    if (job->asker) {
        api_request *request = api_request_of(job->asker);
        job->asker->pending = NULL;
        if (job->err) api_fail(request, bsk_fail(job->err, "%s", job->detail));
        else api_answer(request, MHD_HTTP_OK, "application/json", bsk_buffer_bytes(&job->json));
    }
    bsk_buffer_free(&job->json, NULL);
    free(job);
}

static bsk_err begin(api_request *request) {
    getting *self = api_state(request);
    const option table[] = {{"address", .text = &self->address}, {"key", .text = &self->key}, {0}};
    bsk_err err = api_read_query(request, (option_group[]){{NULL, table}, {0}});
    if (!err && !self->key) err = bsk_fail(BSK_EINVAL, "the query needs `key`");
    if (!err) err = bsk_address_check(self->address, false, NULL);
    return err ? err : api_check_consume(request->server, &request->caller, self->address);
}

static bsk_err run(api_request *request) {
    getting *self = api_state(request);
    api_server *server = request->server;
    bsk_err err = api_check_consume(server, &request->caller, self->address);
    if (err) return err;
    lookup *job = malloc(sizeof *job + strlen(self->address) + strlen(self->key) + 2);
    if (!job) return bsk_no_memory();
    *job = (lookup){{.run = on_looked_up}, server, self, .deadline_ms = server->now_ms + OPEN_MS};
    char *key = stpcpy(job->address, self->address) + 1;
    job->key = (bsk_bytes){key, (size_t)(stpcpy(key, self->key) - key)};
    err = api_spawn(server, BSK_STATE(api_latest_getter, &(latest_getter_state){job}), true);
    if (err) {
        free(job);
        return err;
    }
    self->pending = job;
    api_timer_set(server, &request->deadline, OPEN_MS);
    return BSK_OK;
}

static void end(api_request *request, bool delivered) {
    (void)delivered;
    getting *self = api_state(request);
    if (self->pending) self->pending->asker = NULL;
    self->pending = NULL;
}

static void give_up(api_request *request, bsk_err why) {
    end(request, false);
    if (why == BSK_ETIMEOUT) bsk_fail(why, "the stream did not answer in time");
    api_fail(request, why);
}

const api_route latest_route = {"GET", "/v1/latest", sizeof(getting), false, false,
                                begin, run,          give_up,         end};
