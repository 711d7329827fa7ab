/* A supervised pool that counts the primes below a million, though its workers keep failing.
 * Supervision restarts a failed worker. Its job is the boss's to hand out again. */
#include <busker/busker.h>
#include <stdio.h>

enum { WORKERS = 4, JOBS = 100, NUMBERS_PER_JOB = 10000, MAX_ATTEMPTS = 3, TIMEOUT_MS = 60000 };

typedef struct {
    int number;
    int attempt;
} job;
BSK_MESSAGE(job);

typedef struct {
    int primes;
    int failures;
} tally;
BSK_MESSAGE(tally);

static bool is_prime(int n) {
    for (int divisor = 2; divisor * divisor <= n; divisor++)
        if (n % divisor == 0) return false;
    return n > 1;
}

static bsk_err on_job(bsk_ctx *ctx, bsk_none *none, const job *msg) {
    (void)none;
    if (msg->number % 7 == 0 && msg->attempt == 1)
        return bsk_fail(BSK_EFAILED, "job %d blew a fuse", msg->number);
    tally found = {0};
    for (int i = 0; i < NUMBERS_PER_JOB; i++)
        found.primes += is_prime(msg->number * NUMBERS_PER_JOB + i);
    return bsk_reply(ctx, BSK_MSG(tally, &found));
}
BSK_ACTOR(worker, bsk_none, (job, on_job));

typedef struct {
    bsk_caller customer;
    bsk_pid workers[WORKERS];
    job in_hand[WORKERS];
    int handed_out;
    int done;
    tally total;
} boss_state;
BSK_MESSAGE(boss_state);

/* A request's tag comes back with its reply or its error. Here it says which worker it was. */
static bsk_err assign(bsk_ctx *ctx, boss_state *self, uint64_t who, job next) {
    self->in_hand[who] = next;
    return bsk_request(ctx, self->workers[who], BSK_MSG(job, &next), TIMEOUT_MS, who);
}

static bsk_err assign_next(bsk_ctx *ctx, boss_state *self, uint64_t who) {
    if (self->handed_out == JOBS) return BSK_OK;
    return assign(ctx, self, who, (job){self->handed_out++, 1});
}

static bsk_err on_order(bsk_ctx *ctx, boss_state *self, const bsk_none *msg) {
    (void)msg;
    bsk_supervision *restart =
        BSK_OPTIONS(bsk_supervision, .directive = BSK_RESTART, .max_restarts = JOBS,
                    .backoff_ms = 1, .max_backoff_ms = 10);
    bsk_spawn_options *options = BSK_OPTIONS(bsk_spawn_options, .supervision = restart);
    bsk_err err = BSK_OK;
    for (uint64_t who = 0; who < WORKERS && !err; who++) {
        err = bsk_spawn(ctx, BSK_ZERO_STATE(worker), BSK_NO_MSG, options, &self->workers[who]);
        if (!err) err = assign_next(ctx, self, who);
    }
    if (!err) self->customer = bsk_defer(ctx);
    return err;
}

static bsk_err on_result(bsk_ctx *ctx, boss_state *self, const tally *found) {
    self->total.primes += found->primes;
    if (++self->done < JOBS) return assign_next(ctx, self, bsk_tag(ctx));
    return bsk_answer(ctx, self->customer, BSK_MSG(tally, &self->total));
}

static bsk_err on_error(bsk_ctx *ctx, boss_state *self, const bsk_error *error) {
    job again = self->in_hand[bsk_tag(ctx)];
    self->total.failures++;
    fprintf(stderr, "attempt %d failed: %s\n", again.attempt, error->text);
    if (++again.attempt <= MAX_ATTEMPTS) return assign(ctx, self, bsk_tag(ctx), again);
    return bsk_refuse(ctx, self->customer, bsk_fail(error->code, "%s", error->text));
}
BSK_ACTOR(boss, boss_state, (bsk_none, on_order), (tally, on_result), (bsk_error, on_error));

int main(void) {
    bsk_runtime *rt;
    bsk_pid pid;
    bsk_none order = {0};
    tally total = {0};
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_spawn(rt, BSK_ZERO_STATE(boss), BSK_NO_MSG, NULL, &pid);
    if (!err) err = bsk_ask(rt, pid, BSK_MSG(bsk_none, &order), TIMEOUT_MS, BSK_OUT(tally, &total));
    if (err) fprintf(stderr, "worker_pool: %s\n", bsk_detail());
    else printf("%d primes, after %d failures\n", total.primes, total.failures);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
