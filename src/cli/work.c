/* busker work: runs a command for each message, several at once if asked. */
#include "cli/command.h"
#include "cli/group_signal.h"
#include "cli/job.h"
#include "cli/progress.h"
#include "cli/subscription.h"
#include "program/program.h"
#include "program/report.h"
#include "program/signals.h"
#include "program/units.h"

#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_JOBS = 256, EXTENSIONS_PER_DEADLINE = 3, DEFAULT_DEADLINE_MS = 30 * 60 * 1000 };
enum { MAX_STATUS = 255, SIGNAL_STATUS = 128 }; /* a shell exits with 128 + N after signal N */
enum { CONSUMER_SLOT = SIGNALS_SLOT + 1, FIRST_JOB_SLOT };

static struct {
    uint64_t jobs;
    uint64_t max_reply;
    int64_t deadline_ms;
    int64_t timeout_ms;
    text_list give_up_on;
} settings = {.jobs = 1,
              .max_reply = 16 * MIB,
              .deadline_ms = DEFAULT_DEADLINE_MS,
              .timeout_ms = BSK_FOREVER};

/* 0 unless the text is the exit status of a failure. */
static int parse_status(const char *text) {
    uint64_t status = 0;
    return parse_count(text, &status) || status > MAX_STATUS ? 0 : (int)status;
}

static bsk_err check_status(const char *text) {
    if (parse_status(text)) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is not an exit status from 1 to %d", text, MAX_STATUS);
}

static const option options[] = {
    {"jobs", "N", "how many to hold and run at once (default 1)", .count = &settings.jobs,
     .max = MAX_JOBS, .letter = 'j'},
    {"timeout", "DURATION",
     "kill a job that runs this long, and fail its\nmessage (default forever)",
     .ms = &settings.timeout_ms, .forever = true},
    {"give-up-on", "STATUS",
     "fail a message with no retry if COMMAND exits\nwith this status; may be repeated",
     .list = &settings.give_up_on, .check = check_status},
    {"deadline", "DURATION",
     "how soon a message goes to another if this\nworker hangs (default 30m)",
     .ms = &settings.deadline_ms},
    {"max-reply", "SIZE", "queue: more output fails the message\n(default 16MiB)",
     .size = &settings.max_reply, .max = MAX_MESSAGE_BYTES - ENVELOPE_BYTES},
    {0},
};

typedef struct {
    bsk_delivery *delivery;
    bsk_delivery *copy; /* the same message, if it was offered again while the job ran */
    job run;
    int64_t started_ms;
} task;

typedef struct {
    subscription source;
    char **argv;
    group_signal group;
    task tasks[MAX_JOBS];
    size_t running;
    progress progress;
    int64_t extend_ms; /* when the deadlines are next moved */
    bool stopping;     /* it takes no more messages */
    bool killing;
    int status;
} worker;

static bool has_replies(const worker *self) {
    return self->source.kind == BSK_QUEUE;
}

static bool wants_more(const worker *self) {
    return !self->stopping && self->running < settings.jobs;
}

/* The jobs that are running still finish. */
static void stop_taking(worker *self) {
    if (!self->stopping && subscription_acks_count(&self->source))
        bsk_consumer_drain(self->source.consumer);
    self->stopping = true;
}

static void stop_after(worker *self, bsk_err err) {
    if (!err || self->status) return;
    self->status = exit_status(err);
    stop_taking(self);
}

/* Passes a message to another worker, with no attempt spent. */
static bsk_err hand_back(worker *self, bsk_delivery *delivery) {
    stop_taking(self); /* or it could come straight back */
    return subscription_settled(&self->source, bsk_postpone(delivery, 0));
}

/* Giving back a delivery that is past its deadline only frees it. */
static void release_overdue(bsk_delivery *delivery) {
    if (delivery) (void)bsk_postpone(delivery, 0);
}

static bsk_delivery *latest_delivery(const task *self) {
    return self->copy ? self->copy : self->delivery;
}

/* A worker that was frozen past the deadline may be offered a message whose job it still runs.
 * That job then stands for the new attempt too. Only a stream's messages can be recognised. */
static bool join_running_task(worker *self, bsk_delivery *delivery) {
    for (size_t i = 0; self->source.kind == BSK_STREAM && i < self->running; i++) {
        task *each = &self->tasks[i];
        if (bsk_offset(delivery) != bsk_offset(each->delivery) ||
            bsk_time_ns(delivery) != bsk_time_ns(each->delivery) ||
            bsk_attempt(delivery) <= bsk_attempt(latest_delivery(each)))
            continue;
        release_overdue(each->copy);
        each->copy = delivery;
        return true;
    }
    return false;
}

static void start_task(worker *self, bsk_delivery *delivery) {
    task *next = &self->tasks[self->running];
    *next = (task){.delivery = delivery, .started_ms = bsk_now_ms(self->source.broker.rt)};
    size_t max_output = has_replies(self) ? (size_t)settings.max_reply : 0;
    if (bsk_is_deletion(delivery)) tell_of_deletion(delivery, "its job has BUSKER_DELETE=1");
    bsk_err err = job_start(&next->run, self->argv, delivery, max_output);
    stop_after(self, err);
    if (err) (void)hand_back(self, delivery);
    else self->running++;
}

static bsk_err start_tasks(worker *self) {
    while (wants_more(self) && !stop_requests()) {
        bsk_delivery *delivery;
        bsk_err err = bsk_next(self->source.consumer, 0, &delivery);
        if (err) return err == BSK_ETIMEOUT ? BSK_OK : err;
        if (!join_running_task(self, delivery)) start_task(self, delivery);
    }
    return BSK_OK;
}

static void complain_of(const worker *self, const task *failed) {
    if (self->source.kind == BSK_STREAM)
        complain("%s failed on offset %" PRIu64 ", attempt %" PRIu32 ": %s", self->argv[0],
                 bsk_offset(failed->delivery), bsk_attempt(failed->delivery), failed->run.failure);
    else complain("%s failed: %s", self->argv[0], failed->run.failure);
}

/* Ctrl-C and service managers signal the command too, and its failure is then not the message's
 * fault. A command that catches the signal may exit with any status. */
static bool was_interrupted(const worker *self, const job *failed) {
    if (self->killing) return true;
    if (!stop_requests() || *failed->kill_reason) return false;
    int number = WIFSIGNALED(failed->status) ? WTERMSIG(failed->status)
                                             : WEXITSTATUS(failed->status) - SIGNAL_STATUS;
    return number == SIGTERM || number == SIGINT || group_signal_came(&self->group);
}

static bool is_hopeless(const job *failed) {
    for (size_t i = 0; WIFEXITED(failed->status) && i < settings.give_up_on.count; i++)
        if (WEXITSTATUS(failed->status) == parse_status(settings.give_up_on.items[i])) return true;
    return false;
}

static bsk_err settle_failure(worker *self, task *failed) {
    bsk_delivery *delivery = latest_delivery(failed);
    const job *run = &failed->run;
    if (was_interrupted(self, run)) return hand_back(self, delivery);
    complain_of(self, failed);
    bsk_err err =
        is_hopeless(run) ? bsk_give_up(delivery, run->failure) : bsk_nack(delivery, run->failure);
    return subscription_settled(&self->source, err);
}

static bsk_err settle(worker *self, task *ended) {
    if (*ended->run.failure) return settle_failure(self, ended);
    bsk_bytes reply = bsk_buffer_bytes(&ended->run.output);
    bsk_err err = bsk_ack(latest_delivery(ended), reply.size ? &reply : NULL);
    err = subscription_settled(&self->source, err);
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
        if (each->copy) release_overdue(each->delivery);
        *each = self->tasks[--self->running];
    }
}

static void kill_tasks(worker *self) {
    self->killing = true;
    for (size_t i = 0; i < self->running; i++) job_kill(&self->tasks[i].run, "stopped");
    while (self->running) { /* one may have succeeded just before */
        advance_tasks(self);
        struct pollfd fds[SIGNALS_SLOT + 1];
        if (self->running) signals_poll(fds, SIGNALS_SLOT + 1, BSK_FOREVER);
    }
}

/* Returns how long until the next job is due. */
static int64_t enforce_timeout(worker *self, int64_t now_ms) {
    int64_t wait_ms = BSK_FOREVER;
    for (size_t i = 0; settings.timeout_ms != BSK_FOREVER && i < self->running; i++) {
        task *each = &self->tasks[i];
        int64_t left_ms = settings.timeout_ms - (now_ms - each->started_ms);
        if (left_ms > 0) {
            wait_ms = sooner(wait_ms, left_ms);
        } else if (!*each->run.kill_reason) {
            char reason[sizeof each->run.kill_reason];
            snprintf(reason, sizeof reason, "timed out after %s",
                     print_duration(settings.timeout_ms).text);
            job_kill(&each->run, reason);
        }
    }
    return wait_ms;
}

/* Returns how long until the next time. A failure shows again when the job is settled. */
static int64_t extend_deadlines(worker *self, int64_t now_ms) {
    if (!self->running || self->source.kind == BSK_TOPIC) return BSK_FOREVER;
    if (now_ms >= self->extend_ms) {
        for (size_t i = 0; i < self->running; i++)
            (void)bsk_extend(latest_delivery(&self->tasks[i]), 0);
        self->extend_ms = now_ms + settings.deadline_ms / EXTENSIONS_PER_DEADLINE + 1;
    }
    return self->extend_ms - now_ms;
}

static void await_change(worker *self) {
    int64_t now_ms = bsk_now_ms(self->source.broker.rt);
    int64_t wait_ms = sooner(extend_deadlines(self, now_ms),
                             progress_update(&self->progress, self->source.settled, now_ms));
    wait_ms = sooner(wait_ms, enforce_timeout(self, now_ms));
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
            stop_taking(self);
            if (self->running) say("finishing the jobs in hand; a second signal kills them");
        }
        stop_after(self, start_tasks(self));
        await_change(self);
        advance_tasks(self);
    }
    if (!self->running) return BSK_OK;
    kill_tasks(self);
    return bsk_fail(BSK_ECLOSED, "killed the jobs in hand, and gave their messages back");
}

static int run(char **operands) {
    worker self = {.argv = operands + 1};
    bsk_consumer_options *consumer = &self.source.options;
    bsk_err err = subscription_init(&self.source, operands[0]);
    if (!err && self.source.kind == BSK_STREAM && !consumer->group)
        err = bsk_fail(BSK_EINVAL, "work on a stream needs --group, which remembers what is done");
    if (!err && self.source.kind == BSK_TOPIC && settings.give_up_on.count)
        err =
            bsk_fail(BSK_EINVAL, "--give-up-on is for queues and streams: a topic has no retries");
    if (self.source.kind != BSK_TOPIC) {
        consumer->hold = (uint32_t)settings.jobs;
        consumer->deadline_ms = settings.deadline_ms;
        consumer->window_bytes = GIB; /* so that large messages too run side by side */
    }
    if (!err) err = job_check_command(self.argv[0]);
    if (!err) err = group_signal_watch(&self.group, self.argv);
    if (!err) err = subscription_open(&self.source);
    if (!err) err = serve(&self);
    int status = subscription_close(&self.source, err);
    group_signal_free(&self.group);
    return self.status ? self.status : status;
}

const command work_command = {
    .name = "work",
    .summary = "run a command for each message",
    .usage = "ADDRESS [OPTION...] -- COMMAND [ARGUMENT...]",
    .about = "Says `subscribed`, then runs COMMAND for each message, with the payload as its\n"
             "input. Status 0 acks, with the output as the reply; any other fails the message\n"
             "with `exit N`. A stream needs --group, which retries it. COMMAND finds the rest\n"
             "of the message in BUSKER_ADDRESS, BUSKER_KEY, BUSKER_TYPE, BUSKER_OFFSET,\n"
             "BUSKER_STREAM_IDENTITY, BUSKER_ATTEMPT, BUSKER_SENDER, BUSKER_HEADER_<NAME> and\n"
             "BUSKER_HEADERS (JSON).\n"
             "BUSKER_ID and BUSKER_EXPIRES_AT are set if it has those, and BUSKER_DELETE is 1\n"
             "if it deletes its key.\n"
             "On SIGTERM or SIGINT it finishes the jobs in hand and exits 0; a job that the\n"
             "signal ends goes to another worker, but a call ends unknown. A job that fails\n"
             "or is killed, or whose worker is killed, takes its child processes with it.",
    .examples = "  busker work queue:shout -- tr a-z A-Z\n"
                "  busker work queue:resize --jobs 4 -- convert - -resize 50% -\n"
                "  busker work stream:orders --group mail --ordered -j 8 -- ./confirm\n"
                "  busker work stream:orders -g bill --timeout 5m --give-up-on 65 -- ./charge\n"
                "  busker work 'topic:alerts.>' -- mail -s alert root",
    .options = options,
    .shared_options = subscription_options,
    .needs = {"ADDRESS", "COMMAND"},
    .max_operands = SIZE_MAX,
    .run = run,
};
