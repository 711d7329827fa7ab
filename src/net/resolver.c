#include "net/resolver.h"

#include "actor/internal.h"
#include "base/buffer.h"
#include "net/dialler.h"
#include "net/net.h"
#include <busker/backoff.h>
#include <stdio.h>

enum { MOST_URLS = 64, HEAD_START_MS = 500, FIND_TIMEOUT_MS = 10000, SHORTEST_STAY_MS = 200 };

BSK_MESSAGE(bsk_where);

int64_t bsk_redial_pause_ms(uint32_t failures) {
    return bsk_backoff_ms(&(bsk_backoff){BSK_UNBOUNDED, 10, 500}, failures);
}

int64_t bsk_refusal_pause_ms(bsk_runtime *rt, uint32_t refusals) {
    int64_t longest_ms = bsk_backoff_ms(&(bsk_backoff){BSK_UNBOUNDED, 500, 8000}, refusals);
    return longest_ms - (int64_t)(bsk_random_number(rt) % (uint64_t)(longest_ms / 2));
}

/* The URLs that have refused our key since the actor was last found there. */
typedef struct {
    uint64_t urls, logged; /* a bit for each */
    uint32_t count;
    int64_t until_ms; /* they are not dialled before this */
    char text[BSK_TEXT_MAX];
} refusals;

typedef struct {
    const bsk_allocator *mem;
    bsk_net *net;
    bsk_node node;
    bsk_pid beside;
    char name[BSK_NAME_MAX + 1];
    bsk_buf *destinations;
    bsk_pid found;
    size_t found_at, first; /* indices of URLs: where `found` is, and where a round begins */
    int64_t moved_ms;       /* when it last left a node that was to be avoided */
    bsk_buffer callers;     /* a round is in progress while there are any */

    uint64_t round; /* a request's tag is this, and the index of its URL */
    size_t started, failed, denied;
    bool asking_beside, asker_reports_refusal;
    refusals refused;
    bsk_alarm next_start;
    char failures[BSK_TEXT_MAX];
} resolver;

static bsk_err clone_resolver(void *copy) {
    bsk_buf_ref(((resolver *)copy)->destinations);
    return BSK_OK;
}

static void drop_resolver(void *value) {
    resolver *state = value;
    bsk_buf_unref(state->destinations);
    bsk_buffer_free(&state->callers, state->mem);
}
static BSK_MESSAGE(resolver, .clone = clone_resolver, .drop = drop_resolver);

static size_t url_count(const resolver *state) {
    return bsk_buf_bytes(state->destinations).size / sizeof(bsk_destination);
}

static void end_round(bsk_ctx *ctx, resolver *state, bsk_err err) {
    const bsk_caller *callers = (const void *)state->callers.data;
    for (size_t i = 0; i < state->callers.size / sizeof *callers; i++) {
        if (err) bsk_refuse(ctx, callers[i], bsk_fail(err, "%s", state->failures));
        else bsk_answer(ctx, callers[i], BSK_MSG(bsk_found, &(bsk_found){state->found}));
    }
    bsk_buffer_free(&state->callers, state->mem);
    state->round += MOST_URLS;
}

static bool is_of_this_round(bsk_ctx *ctx, const resolver *state) {
    return bsk_tag(ctx) - state->round < MOST_URLS;
}

static void start_next(bsk_ctx *ctx, resolver *state);

static void note_failure(bsk_ctx *ctx, resolver *state, bsk_err code, const char *text) {
    size_t length = strlen(state->failures);
    snprintf(state->failures + length, sizeof state->failures - length, "%s%s", length ? "; " : "",
             text);
    state->denied += code == BSK_EDENIED;
    if (++state->failed < url_count(state)) start_next(ctx, state);
    else end_round(ctx, state, state->denied == state->failed ? BSK_EDENIED : BSK_EUNREACHABLE);
}

static void look_on(bsk_ctx *ctx, resolver *state, bsk_node node, uint64_t tag) {
    bsk_err err = bsk_request_find(ctx, node, state->name, FIND_TIMEOUT_MS, tag);
    if (err) note_failure(ctx, state, err, bsk_detail());
}

/* Each URL gets a head start on the next, so earlier URLs are preferred, but a silent one does not
 * stall the round. */
static void start_next(bsk_ctx *ctx, resolver *state) {
    if (state->started == url_count(state)) return;
    const bsk_destination *destinations = bsk_buf_bytes(state->destinations).data;
    size_t index = (state->first + state->started++) % url_count(state);
    bsk_msg dial = BSK_MSG(bsk_destination, &destinations[index]);
    if (state->started < url_count(state))
        bsk_alarm_set(ctx, &state->next_start, bsk_now_ms(ctx) + HEAD_START_MS);
    bool refused_lately =
        (state->refused.urls >> index & 1) && bsk_now_ms(ctx) < state->refused.until_ms;
    bsk_err err = refused_lately ? bsk_fail(BSK_EDENIED, "%s", state->refused.text)
                                 : bsk_request(ctx, state->net->dialler, dial, BSK_FOREVER,
                                               state->round + index);
    if (err) note_failure(ctx, state, err, bsk_detail());
}

static void ask_beside(bsk_ctx *ctx, resolver *state, const bsk_where *where) {
    state->asking_beside = true;
    bsk_err err =
        bsk_request(ctx, state->beside, BSK_MSG(bsk_where, where), BSK_FOREVER, state->round);
    if (err) note_failure(ctx, state, err, bsk_detail());
}

/* Goes on to the next URL. Not too often, since every node may be refusing its clients. */
static void leave_node(bsk_ctx *ctx, resolver *state) {
    int64_t now_ms = bsk_now_ms(ctx);
    bool has_choice = url_count(state) > 1 || state->beside.node;
    if (!has_choice || (state->moved_ms && now_ms < state->moved_ms + SHORTEST_STAY_MS)) return;
    bsk_unwatch(ctx, state->found);
    state->found = BSK_NO_PID;
    state->first = state->found_at + 1;
    state->moved_ms = now_ms;
}

static bsk_err on_where(bsk_ctx *ctx, resolver *state, const bsk_where *where) {
    if (where->avoid && where->avoid == state->found.node) leave_node(ctx, state);
    bsk_caller caller = bsk_defer(ctx);
    bool in_progress = state->callers.size;
    if (bsk_buffer_append(&state->callers, state->mem, BSK_KEY(caller))) {
        bsk_refuse(ctx, caller, BSK_ENOMEM);
    } else if (state->found.node) {
        end_round(ctx, state, BSK_OK);
    } else if (!in_progress) {
        state->started = state->failed = state->denied = 0;
        state->failures[0] = '\0';
        state->asker_reports_refusal = where->reports_refusal;
        if (url_count(state)) start_next(ctx, state);
        else if (state->beside.node) ask_beside(ctx, state, where);
        else look_on(ctx, state, state->node, state->round);
    }
    return BSK_OK;
}

static bsk_err on_alarm(bsk_ctx *ctx, resolver *state, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&state->next_start);
    if (state->callers.size) start_next(ctx, state);
    return BSK_OK;
}

static bsk_err on_linked(bsk_ctx *ctx, resolver *state, const bsk_linked *linked) {
    if (is_of_this_round(ctx, state)) look_on(ctx, state, linked->node, bsk_tag(ctx));
    return BSK_OK;
}

static void note_refusal(bsk_ctx *ctx, resolver *state, size_t index, const char *text) {
    refusals *refused = &state->refused;
    uint64_t url = UINT64_C(1) << index;
    refused->urls |= url;
    refused->until_ms = bsk_now_ms(ctx) + bsk_refusal_pause_ms(ctx->rt, ++refused->count);
    bsk_copy_line(refused->text, sizeof refused->text, bsk_text(text));
    if ((refused->logged & url) || state->asker_reports_refusal) return;
    refused->logged |= url;
    bsk_log(ctx, BSK_LOG_ERROR, "%s; trying again until it is accepted", text);
}

static void forget_refusal(refusals *refused, size_t index) {
    refused->urls &= ~(UINT64_C(1) << index);
    refused->logged &= refused->urls;
    if (!refused->urls) refused->count = 0;
}

static bsk_err on_found(bsk_ctx *ctx, resolver *state, const bsk_found *found) {
    if (!is_of_this_round(ctx, state)) return BSK_OK;
    if (state->asking_beside) {
        state->asking_beside = false;
        look_on(ctx, state, found->pid.node, state->round);
        return BSK_OK;
    }
    state->found = found->pid;
    state->found_at = (size_t)(bsk_tag(ctx) - state->round);
    state->first = 0;
    forget_refusal(&state->refused, state->found_at);
    bool watched = !bsk_watch(ctx, found->pid);
    end_round(ctx, state, BSK_OK);
    if (!watched) state->found = BSK_NO_PID;
    return BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, resolver *state, const bsk_error *error) {
    if (!is_of_this_round(ctx, state)) return BSK_OK;
    if (error->code == BSK_EDENIED && url_count(state))
        note_refusal(ctx, state, (size_t)(bsk_tag(ctx) - state->round), error->text);
    note_failure(ctx, state, error->code, error->text);
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, resolver *state, const bsk_down *down) {
    (void)ctx;
    (void)down;
    state->found = BSK_NO_PID;
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, resolver *state, const bsk_stopping *stopping) {
    (void)stopping;
    snprintf(state->failures, sizeof state->failures, "it was closed");
    end_round(ctx, state, BSK_ECLOSED);
    return BSK_OK;
}

BSK_ACTOR(bsk_resolver, resolver, (bsk_where, on_where), (bsk_alarm_rang, on_alarm),
          (bsk_linked, on_linked), (bsk_found, on_found), (bsk_error, on_error),
          (bsk_down, on_down), (bsk_stopping, on_stopping));

static bsk_bytes trim_spaces(const char *text, size_t size) {
    for (; size > 0 && *text == ' '; size--) text++;
    while (size > 0 && text[size - 1] == ' ') size--;
    return (bsk_bytes){text, size};
}

static bsk_err read_urls(const bsk_net *net, const char *urls, bsk_buf **out) {
    const bsk_allocator *mem = net->settings.mem;
    bsk_buffer list = {0};
    bsk_err err = BSK_OK;
    for (const char *next = urls; !err && next;) {
        const char *end = strchrnul(next, ',');
        bsk_destination each;
        err = bsk_destination_of(&net->settings, trim_spaces(next, (size_t)(end - next)), NULL,
                                 &each);
        if (!err) err = bsk_buffer_append(&list, mem, BSK_KEY(each));
        if (list.size > MOST_URLS * sizeof each)
            err = bsk_fail(BSK_EINVAL, "over %d URLs", MOST_URLS);
        next = *end ? end + 1 : NULL;
    }
    if (!err) err = bsk_buf_new(mem, bsk_buffer_bytes(&list), out);
    bsk_buffer_free(&list, mem);
    return err;
}

bsk_err bsk_resolver_spawn(bsk_runtime *rt, const bsk_resolver_options *options, bsk_pid *out) {
    resolver state = {.mem = bsk_allocator_of(rt),
                      .net = options->net,
                      .node = options->node,
                      .beside = options->beside,
                      .round = 1};
    bsk_put(state.name, bsk_text(options->name));
    bsk_err err =
        options->urls ? read_urls(options->net, options->urls, &state.destinations) : BSK_OK;
    if (!err) err = bsk_spawn_service(rt, BSK_STATE(bsk_resolver, &state), BSK_PRIVATE_ACTOR, out);
    bsk_buf_unref(state.destinations);
    return err;
}
