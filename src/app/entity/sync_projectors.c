/* Running the sync projectors on a command's events: in turn, or side by side if several are slow.
 * Each writes to its own layer of rows, so none sees the intents of another. */
#include "app/entity/processor.h"

enum { SLOW_MS = 2 };

/* Shared. The processor works on it too, and waits only for projectors that a helper has begun, so
 * it does not depend on a free thread. A helper that comes late finds nothing to do. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t idle;
    bsk_projection *next, *end;
    size_t running;
    const bsk_stored_event *events;
    size_t count;
} shared_work;
static BSK_MESSAGE(shared_work);

typedef struct {
    shared_work *work;
} helper_args;
static BSK_MESSAGE(helper_args, BSK_HOLDS_SHARED_VALUE);

static bsk_err run(bsk_projection *projection, const bsk_stored_event *events, size_t count) {
    bsk_err err = BSK_OK;
    projection->uncommitted = events;
    for (size_t i = 0; !err && i < count; i++) err = bsk_project(projection, &events[i]);
    projection->uncommitted = NULL;
    projection->failure.code = BSK_OK;
    if (err)
        projection->failure =
            bsk_error_of(bsk_wrap(err, "%s", projection->projector->projector.name));
    return err;
}

static bsk_err run_timed(bsk_projection *projection, const bsk_stored_event *events, size_t count) {
    bsk_runtime *rt = projection->rows.schema->bus.rt;
    int64_t began_ms = bsk_now_ms(rt);
    bsk_err err = run(projection, events, count);
    projection->slow = bsk_now_ms(rt) - began_ms >= SLOW_MS;
    return err;
}

/* The lock must be held. */
static void run_while_any_is_left(shared_work *work) {
    while (work->next < work->end) {
        bsk_projection *taken = work->next++;
        work->running++;
        pthread_mutex_unlock(&work->lock);
        run_timed(taken, work->events, work->count);
        pthread_mutex_lock(&work->lock);
        work->running--;
    }
}

static bsk_err help(bsk_ctx *ctx, const void *args) {
    (void)ctx;
    shared_work *work = ((const helper_args *)args)->work;
    pthread_mutex_lock(&work->lock);
    run_while_any_is_left(work);
    pthread_cond_signal(&work->idle);
    pthread_mutex_unlock(&work->lock);
    return BSK_OK;
}

static bsk_err run_side_by_side(bsk_ctx *ctx, bsk_processor *self, const bsk_stored_event *events,
                                size_t count, size_t helpers) {
    bsk_projection *end = self->projections + self->projection_count;
    void *shared;
    bsk_err err = bsk_shared_new(
        self->schema->mem,
        BSK_MSG(shared_work,
                (&(shared_work){
                    .next = self->projections, .end = end, .events = events, .count = count})),
        &shared);
    if (err) return err;
    shared_work *work = shared;
    bsk_mutex_init(&work->lock);
    bsk_condition_init(&work->idle);
    self->rows.frozen = true;
    while (helpers-- > 0)
        bsk_run_blocking(ctx, BSK_POOL_PARTITIONS, help, BSK_MSG(helper_args, &(helper_args){work}),
                         BSK_FOREVER, 0);
    pthread_mutex_lock(&work->lock);
    run_while_any_is_left(work);
    while (work->running) pthread_cond_wait(&work->idle, &work->lock);
    pthread_mutex_unlock(&work->lock);
    self->rows.frozen = false;
    bsk_release(work);
    for (const bsk_projection *each = self->projections; each < end; each++)
        if (each->failure.code) return bsk_fail(each->failure.code, "%s", each->failure.text);
    return BSK_OK;
}

bsk_err bsk_processor_project(bsk_ctx *ctx, bsk_processor *self, const bsk_stored_event *events,
                              size_t count) {
    bsk_projection *end = self->projections + self->projection_count;
    size_t slow = 0;
    for (const bsk_projection *each = self->projections; each < end; each++) slow += each->slow;
    bsk_err err = slow > 1 ? run_side_by_side(ctx, self, events, count, slow - 1) : BSK_OK;
    for (bsk_projection *each = self->projections; slow <= 1 && !err && each < end; each++)
        err = (self->projection_count > 1 ? run_timed : run)(each, events, count);
    for (bsk_projection *each = self->projections; each < end; each++) {
        if (!err) bsk_rows_merge(&each->rows);
        bsk_projection_discard(each);
    }
    return err;
}
