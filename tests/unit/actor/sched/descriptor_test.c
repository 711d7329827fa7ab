#include "support/byte_reader.h"

#include <busker/timer.h>
#include <fcntl.h>
#include <unistd.h>

typedef struct {
    int fd;
    unsigned events;
} interest;

static bsk_err watch(bsk_ctx *ctx, void *arg) {
    interest *in = arg;
    return bsk_watch_fd(ctx, in->fd, in->events);
}

static bsk_err unwatch(bsk_ctx *ctx, void *fd) {
    bsk_unwatch_fd(ctx, *(int *)fd);
    return BSK_OK;
}

static void a_descriptor_is_reported_for_as_long_as_it_is_ready(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    bsk_pid reader = byte_reader_spawn(w->rt, ends[0], p->pid);
    expect_nothing(p);
    assert_int_equal(write(ends[1], "\1\2\3", 3), 3);
    expect_only(p, "1 2 3");
    assert_int_equal(write(ends[1], "\4", 1), 1);
    close(ends[1]);
    expect_only(p, "4 -1");
    assert_ok(bsk_join(w->rt, reader, PATIENCE_MS, NULL));
}

static void unwatching_silences_even_a_queued_report(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    probe_hold(p);
    assert_ok(probe_run(p, watch, &(interest){ends[1], BSK_WRITABLE}));
    world_pass(w, 5);
    assert_ok(probe_run(p, unwatch, &ends[1]));
    close(ends[0]);
    close(ends[1]);
    probe_release(p);
    expect_nothing(p);
}

static bsk_err say_writable(bsk_ctx *ctx, bsk_pid *witness, const bsk_fd_ready *msg) {
    bsk_unwatch_fd(ctx, msg->fd);
    return bsk_send(ctx, *witness, NOTE(1));
}
static bsk_err await_room(bsk_ctx *ctx, bsk_pid *witness, const note *fd) {
    (void)witness;
    return bsk_watch_fd(ctx, fd->value, BSK_WRITABLE);
}
static BSK_MESSAGE(bsk_pid);
BSK_ACTOR(writer, bsk_pid, (note, await_room), (bsk_fd_ready, say_writable));

static void a_full_pipe_is_reported_when_it_drains(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    char page[4096] = {0};
    while (write(ends[1], page, sizeof page) > 0) {
    }
    assert_ok(bsk_spawn(w->rt, BSK_STATE(writer, &p->pid), NOTE(ends[1]), NULL, NULL));
    expect_nothing(p);
    while (read(ends[0], page, sizeof page) > 0) {
    }
    expect_only(p, "1");
    close(ends[0]);
    close(ends[1]);
}

static bsk_err fail_on_a_byte(bsk_ctx *ctx, bsk_pid *witness, const bsk_fd_ready *msg) {
    char byte;
    if (read(msg->fd, &byte, 1) == 1) bsk_send(ctx, *witness, NOTE(byte));
    return bsk_fail(BSK_EFAILED, FAULT_TEXT);
}
static bsk_err await_input(bsk_ctx *ctx, bsk_pid *witness, const note *fd) {
    (void)witness;
    return bsk_watch_fd(ctx, fd->value, BSK_READABLE);
}
BSK_ACTOR(stumbler, bsk_pid, (note, await_input), (bsk_fd_ready, fail_on_a_byte));

static void an_actor_that_resumes_after_a_failure_keeps_its_watch(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    int ends[2];
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    assert_int_equal(write(ends[1], "\1\2\3", 3), 3);
    const bsk_supervision *resume = BSK_OPTIONS(bsk_supervision, .directive = BSK_RESUME);
    bsk_pid pid;
    assert_ok(bsk_spawn(w->rt, BSK_STATE(stumbler, &p->pid), NOTE(ends[0]),
                        BSK_OPTIONS(bsk_spawn_options, .supervision = resume), &pid));
    expect_only(p, "1 2 3");
    assert_ok(bsk_stop(w->rt, pid));
    assert_ok(bsk_join(w->rt, pid, PATIENCE_MS, NULL));
    close(ends[0]);
    close(ends[1]);
}

static void a_descriptor_has_one_watcher_until_that_one_ends(void **state) {
    world *w = *state;
    probe *first = probe_new(w, w->rt, NULL);
    probe *second = probe_new(w, w->rt, NULL);
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    interest input = {ends[0], BSK_READABLE};
    assert_ok(probe_run(first, watch, &input));
    assert_err(probe_run(second, watch, &input), BSK_EEXISTS);
    assert_ok(bsk_stop(w->rt, first->pid));
    assert_ok(bsk_join(w->rt, first->pid, PATIENCE_MS, NULL));
    assert_ok(probe_run(second, watch, &input));
    assert_ok(probe_run(second, unwatch, &ends[0]));
    close(ends[0]);
    close(ends[1]);
}

static void a_bad_descriptor_is_refused(void **state) {
    world *w = *state;
    probe *p = probe_new(w, w->rt, NULL);
    assert_int_not_equal(probe_run(p, watch, &(interest){-1, BSK_READABLE}), BSK_OK);
    assert_int_not_equal(probe_run(p, watch, &(interest){100000, BSK_READABLE}), BSK_OK);
    assert_contains(bsk_detail(), "Bad file descriptor");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_descriptor_is_reported_for_as_long_as_it_is_ready),
        cmocka_unit_test(unwatching_silences_even_a_queued_report),
        cmocka_unit_test(a_full_pipe_is_reported_when_it_drains),
        cmocka_unit_test(an_actor_that_resumes_after_a_failure_keeps_its_watch),
        cmocka_unit_test(a_descriptor_has_one_watcher_until_that_one_ends),
        cmocka_unit_test(a_bad_descriptor_is_refused),
    };
    return RUN_ON_BOTH(tests);
}
