/* busker work: runs a command for each message, several at once if asked. */
#include "cli/command.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/subscription.h"
#include "program/program.h"
#include "program/report.h"
#include "program/signals.h"

#include <inttypes.h>
#include <unistd.h>

enum { MAX_JOBS = 256, EXTENSIONS_PER_DEADLINE = 3 };
enum { CONSUMER_SLOT = SIGNALS_SLOT + 1, FIRST_JOB_SLOT };

static struct {
    uint64_t jobs;
    uint64_t max_reply;
    int64_t deadline_ms;
} settings = {.jobs = 1, .max_reply = 16 * MIB, .deadline_ms = 30000};

static const option options[] = {
    {"jobs", "N", "how many to hold and run at once (default 1)", .count = &settings.jobs,
     .max = MAX_JOBS, .letter = 'j'},
    {"deadline", "DURATION",
     "how soon a message goes to another if this\nworker freezes (default 30s)",
     .ms = &settings.deadline_ms},
    {"max-reply", "SIZE", "queue: more output fails the message\n(default 16MiB)",
     .size = &settings.max_reply, .max = MAX_MESSAGE_BYTES - ENVELOPE_BYTES},
    {0},
};

typedef struct {
    bsk_delivery *delivery;
    job run;
} task;

typedef struct {
    subscription source;
    char **argv;
    task tasks[MAX_JOBS];
    size_t running;
    progress progress;
    int64_t extend_ms; /* when the deadlines are next moved */
    bool stopping;     /* it takes no more messages */
    int status;
} worker;

static bool has_replies(const worker *self) {
    return self->source.kind == BSK_QUEUE;
}

static bool wants_more(const worker *self) {
    return !self->stopping && self->running < settings.jobs;
}

/* The jobs that are running still finish. */
static void stop_after(worker *self, bsk_err err) {
    if (!err || self->status) return;
    self->status = exit_status(err);
    self->stopping = true;
}

/* A message whose command cannot be started stays unsettled, and so goes to another worker. */
static bsk_err start_tasks(worker *self) {
    size_t max_output = has_replies(self) ? (size_t)settings.max_reply : 0;
    while (wants_more(self)) {
        task *next = &self->tasks[self->running];
        bsk_err err = bsk_next(self->source.consumer, 0, &next->delivery);
        if (err == BSK_ETIMEOUT) break;
        if (!err) err = job_start(&next->run, self->argv, bsk_payload(next->delivery), max_output);
        if (err) return err;
        self->running++;
    }
    return BSK_OK;
}

static void complain_of(const worker *self, const task *failed) {
    if (self->source.kind == BSK_STREAM)
        complain("%s failed on offset %" PRIu64 ", attempt %" PRIu32 ": %s", self->argv[0],
                 bsk_offset(failed->delivery), bsk_attempt(failed->delivery), failed->run.failure);
    else complain("%s failed: %s", self->argv[0], failed->run.failure);
}

static bsk_err settle(worker *self, task *ended) {
    /* Ctrl-C reaches the command too. That is not the message's fault: it goes to another. */
    if (ended->run.killed && stop_requests()) return BSK_OK;
    if (*ended->run.failure) {
        complain_of(self, ended);
        return subscription_nack(&self->source, ended->delivery, ended->run.failure);
    }
    bsk_bytes reply = bsk_buffer_bytes(&ended->run.output);
    bsk_err err = subscription_ack(&self->source, ended->delivery, reply.size ? &reply : NULL);
    if (err != BSK_ETOOBIG) return err;
    complain("%s failed: %s", self->argv[0], bsk_detail());
    return BSK_OK;
}

static void advance_tasks(worker *self) {
    for (size_t i = self->running; i-- > 0;) {
        task *each = &self->tasks[i];
        if (!job_advance(&each->run)) continue;
        stop_after(self, settle(self, each));
        job_free(&each->run);
        *each = self->tasks[--self->running];
    }
}

/* Returns how long until the next time. A failure means a broken link, and the job comes again. */
static int64_t extend_deadlines(worker *self, int64_t now_ms) {
    if (!self->running || self->source.kind == BSK_TOPIC) return BSK_FOREVER;
    if (now_ms >= self->extend_ms) {
        for (size_t i = 0; i < self->running; i++) (void)bsk_extend(self->tasks[i].delivery, 0);
        self->extend_ms = now_ms + settings.deadline_ms / EXTENSIONS_PER_DEADLINE + 1;
    }
    return self->extend_ms - now_ms;
}

static void await_change(worker *self) {
    int64_t now_ms = bsk_now_ms(self->source.broker.rt);
    int64_t wait_ms = sooner(extend_deadlines(self, now_ms),
                             progress_update(&self->progress, self->source.settled, now_ms));
    stop_after(self, subscription_poll(&self->source, &wait_ms));
    if (self->stopping && !self->running) return;

    struct pollfd fds[FIRST_JOB_SLOT + JOB_FDS * MAX_JOBS];
    fds[CONSUMER_SLOT] =
        (struct pollfd){.fd = wants_more(self) ? self->source.fd : -1, .events = POLLIN};
    for (size_t i = 0; i < self->running; i++)
        job_watch(&self->tasks[i].run, &fds[FIRST_JOB_SLOT + JOB_FDS * i]);
    signals_poll(fds, FIRST_JOB_SLOT + JOB_FDS * self->running, wait_ms);
}

static bsk_err serve(worker *self) {
    self->progress = progress_begin("done", has_replies(self) ? -1 : STDOUT_FILENO,
                                    bsk_now_ms(self->source.broker.rt));
    while ((!self->stopping || self->running) && stop_requests() < 2) {
        if (stop_requests() && !self->stopping) {
            self->stopping = true;
            if (self->running) say("finishing the jobs in hand; a second signal kills them");
        }
        stop_after(self, start_tasks(self));
        await_change(self);
        advance_tasks(self);
    }
    for (size_t i = 0; i < self->running; i++) job_free(&self->tasks[i].run);
    if (!self->running) return BSK_OK;
    return bsk_fail(BSK_ECLOSED, "killed the jobs in hand, leaving their messages unsettled");
}

static int run(char **operands) {
    worker self = {.argv = operands + 1};
    bsk_consumer_options *consumer = &self.source.options;
    bsk_err err = subscription_init(&self.source, operands[0]);
    if (!err && self.source.kind == BSK_STREAM && !consumer->group)
        err = bsk_fail(BSK_EINVAL, "work on a stream needs --group, which remembers what is done");
    if (self.source.kind != BSK_TOPIC) {
        consumer->hold = (uint32_t)settings.jobs;
        consumer->deadline_ms = settings.deadline_ms;
        consumer->window_bytes = GIB; /* so that large messages too run side by side */
    }
    if (!err) err = job_check_command(self.argv[0]);
    if (!err) err = subscription_open(&self.source);
    if (!err) err = serve(&self);
    int status = subscription_close(&self.source, err);
    return self.status ? self.status : status;
}

const command work_command = {
    .name = "work",
    .summary = "run a command for each message",
    .usage = "ADDRESS [OPTION...] -- COMMAND [ARGUMENT...]",
    .about = "Says `subscribed`, then runs COMMAND for each message, with the payload as its\n"
             "input, for as long as it takes. Status 0 acks, with the output as the reply;\n"
             "any other fails the message with `exit N`. A stream needs --group, which retries\n"
             "it. On SIGTERM or SIGINT it finishes the jobs in hand and exits 0.",
    .examples = "  busker work queue:shout -- tr a-z A-Z\n"
                "  busker work queue:resize --jobs 4 -- convert - -resize 50% -\n"
                "  busker work stream:orders --group mail --ordered -j 8 -- ./confirm\n"
                "  busker work 'topic:alerts.>' -- mail -s alert root",
    .options = options,
    .shared_options = subscription_options,
    .needs = {"ADDRESS", "COMMAND"},
    .max_operands = SIZE_MAX,
    .run = run,
};
