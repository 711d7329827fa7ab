/* POST /v1/take. */
#include "base/options.h"
#include "leases.h"

#include <microhttpd.h>

enum { DEFAULT_WAIT_MS = 20000, DEFAULT_LEASE_MS = 30000 };

static bsk_err begin(api_request *request) {
    lease_taker *self = api_state(request);
    consumer_query *query = &self->query;
    bsk_consumer_options *options = &query->options;
    uint64_t attempts = 0;
    self->lease_ms = DEFAULT_LEASE_MS;
    const option own[] = {
        {"group", .text = &options->group},
        {"lease", .ms = &self->lease_ms, .max = LONGEST_WAIT_MS},
        {"ordered", .flag = &options->ordered},
        {"attempts", .count = &attempts, .max = INT32_MAX},
        {"backoff", .ms = &self->retry.first_ms, .zero = true},
        {0},
    };
    bsk_err err = consumer_query_read(query, request, own);
    if (err) return err;
    query->wait_ms = bsk_time_or(query->wait_ms, DEFAULT_WAIT_MS);
    self->retry.attempts = (uint32_t)attempts;
    if (attempts || self->retry.first_ms) options->retry = &self->retry;
    if (query->kind == BSK_TOPIC)
        return bsk_fail(BSK_EINVAL, "a topic has no jobs; its messages come from GET /v1/read");
    if (query->kind == BSK_STREAM && !options->group)
        return bsk_fail(BSK_EINVAL,
                        "a stream's jobs belong to a group, so the query needs `group`");
    return BSK_OK;
}

static bsk_err run(api_request *request) {
    lease_taker *self = api_state(request);
    bsk_err err = api_wait_for_messages(request, self->query.address);
    return err ? err : lease_take(self);
}

static void give_up(api_request *request, bsk_err why) {
    lease_taker *self = api_state(request);
    if (why != BSK_ETIMEOUT) api_fail(request, why);
    else if (lease_taker_is_subscribed(self))
        api_answer(request, MHD_HTTP_NO_CONTENT, NULL, (bsk_bytes){0});
    else api_fail(request, bsk_fail(why, "%s did not answer in time", self->query.address));
    api_stop_waiting_for_messages(request);
    lease_take_ended(self, false);
}

static void end(api_request *request, bool delivered) {
    lease_taker *self = api_state(request);
    lease_take_ended(self, delivered);
    consumer_query_free(&self->query);
}

const api_route take_route = {"POST",  "/v1/take", sizeof(lease_taker), false, false, begin, run,
                              give_up, end};
