/* Power cuts while a stream writes ids, results, delayed messages, latest values and a group's
 * pending rows. */
#include "base/table.h"
#include "support/bus_stream.h"
#include "support/power_cuts.h"
#include <busker/admin.h>
#include <busker/client.h>
#include <inttypes.h>

enum { SOON_MS = 100, HOUR_MS = 3600000, IDS = 10 };

#define REPAIR(function, run, ...) \
    function((run)->bus, STREAM, BSK_OPTIONS(bsk_repair_options, __VA_ARGS__), STEP_MS, NULL)

static bsk_err publish(powered_run *run, int number, const bsk_publish_options *options) {
    return bsk_bus_publish(run->bus, STREAM, (bsk_bytes){&(char){(char)('0' + number)}, 1}, options,
                           STEP_MS);
}

static bsk_err trim(powered_run *run, int end) {
    return REPAIR(bsk_trim, run, .to = BSK_FROM_OFFSET, .to_offset = (uint64_t)end);
}

static bsk_err remove_stream(powered_run *run, int unused) {
    (void)unused;
    return REPAIR(bsk_remove, run, .group = NULL);
}

/* Side tables. */

static bsk_err keep_latest(powered_run *run, int on) {
    return bsk_retain_latest(run->bus, STREAM, on, STEP_MS);
}

static bsk_err with_id(powered_run *run, int n) {
    return publish(run, n, MESSAGE_WITH(.id = BSK_KEY(n), .key = bsk_text("k")));
}

static bsk_err soon(powered_run *run, int n) {
    return publish(run, n, MESSAGE_WITH(.id = BSK_KEY(n), .delay_ms = SOON_MS));
}

static bsk_err schedule(powered_run *run, int n) {
    return publish(run, n, MESSAGE_WITH(.delay_ms = HOUR_MS, .schedule = "s"));
}

static bsk_err cancel(powered_run *run, int unused) {
    (void)unused;
    return bsk_cancel_scheduled(run->bus, STREAM, "s", NULL, STEP_MS);
}

static bsk_err delete_key(powered_run *run, int n) {
    return publish(run, n, MESSAGE_WITH(.key = bsk_text("k"), .deletes = true));
}

static bsk_err pass(powered_run *run, int ms) {
    world_pass(run->w, ms);
    return BSK_OK;
}

static void note_messages(powered_run *run) {
    for (bsk_delivery *got; !bsk_next(run->in, 2 * SOON_MS, &got); bsk_ack(got, NULL))
        note_state(run, "%d", number_of(got));
}

/* The log; what is appended hours later; the latest value; and the offsets that the ids have. */
static void describe_side_tables(powered_run *run) {
    assert_ok(bsk_consumer_open(run->bus, STREAM, NULL, STEP_MS, &run->in));
    note_messages(run);
    note_state(run, "|");
    bsk_sim_shift_wall_clock(run->w->sim, 2 * (int64_t)HOUR_MS);
    world_pass(run->w, 6000);
    note_messages(run);
    note_state(run, "|");
    bsk_delivery *value;
    if (!bsk_get_latest(run->bus, STREAM, bsk_text("k"), STEP_MS, &value)) {
        note_state(run, "%d", number_of(value));
        bsk_latest_free(value);
    }
    note_state(run, "|");
    for (int n = 0; n < IDS; n++) {
        uint64_t offset;
        bool duplicate;
        assert_ok(publish(
            run, n, MESSAGE_WITH(.id = BSK_KEY(n), .offset = &offset, .duplicate = &duplicate)));
        if (duplicate) note_state(run, "%" PRIu64, offset);
    }
}

static void ids_delays_and_latest_values_are_whole_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {keep_latest, true, NULL},
        {with_id, 0, "0||0|0"},
        {soon, 1, "01||0|01"},
        {pass, 2 * SOON_MS, NULL},
        {with_id, 0, NULL},
        {schedule, 8, "01|8|0|01"},
        {cancel, 0, "01||0|01"},
        {schedule, 8, "01|8|0|01"},
        {schedule, 9, "01|9|0|01"},
        {with_id, 2, "012|9|2|012"},
        {delete_key, 3, "0123|9||012"},
        {with_id, 4, "01234|9|4|0124"},
        {trim, 5, "|9|4|0124"},
        {with_id, 5, "5|9|5|01245"},
        {with_id, 6, "56|9|6|012456"},
        {with_id, 7, "567|9|7|0124567"},
        {with_id, 8, "5678|9|8|01245678"}, /* it merges the first eight runs of ids */
        {remove_stream, 0, "|||"},
    };
    cut_the_power_throughout(*state, &(powered_script){NULL, "|||", steps, COUNT_OF(steps),
                                                       .describe = describe_side_tables});
}

/* A group. Messages 0 and 1 share a key. */

static bsk_err with_key(powered_run *run, int n) {
    return publish(run, n, MESSAGE_WITH(.key = BSK_KEY((int){n ? n : 1})));
}

static bsk_err join(powered_run *run, int unused) {
    (void)unused;
    return bsk_consumer_open(run->bus, STREAM, CONSUMER_WITH(.group = "g", .ordered = true),
                             STEP_MS, &run->in);
}

enum { ACK, RETRY_LATER, GIVE_UP };

static bsk_err settle(powered_run *run, int how) {
    bsk_delivery *got;
    bsk_err err = bsk_next(run->in, STEP_MS, &got);
    if (err) return err;
    err = how == ACK       ? bsk_ack(got, NULL)
          : how == GIVE_UP ? bsk_give_up(got, "never")
                           : bsk_nack_after(got, "later", HOUR_MS);
    if (!err) err = bsk_consumer_flush(run->in, STEP_MS);
    if (err || how != GIVE_UP) return err;
    /* A flush does not wait for the dead letter, but a later write of the group's comes after. */
    pass(run, SOON_MS);
    return REPAIR(bsk_resume, run, .group = "g");
}

static bsk_err leave(powered_run *run, int unused) {
    (void)unused;
    bsk_consumer_close(run->in);
    run->in = NULL;
    return pass(run, SOON_MS);
}

static bsk_err retry_now(powered_run *run, int unused) {
    (void)unused;
    return REPAIR(bsk_retry_now, run, .group = "g");
}

static bsk_err redrive(powered_run *run, int unused) {
    (void)unused;
    return REPAIR(bsk_redrive, run, .group = "g");
}

static bsk_err seek(powered_run *run, int offset) {
    return REPAIR(bsk_seek_group, run, .group = "g", .to = BSK_FROM_OFFSET,
                  .to_offset = (uint64_t)offset);
}

static void note_jobs(powered_run *run, int64_t wait_ms) {
    int copies[IDS] = {0};
    for (bsk_delivery *got; !bsk_next(run->in, wait_ms, &got); bsk_ack(got, NULL))
        copies[number_of(got)]++;
    for (int n = 0; n < IDS; n++)
        while (copies[n]--) note_state(run, "%d", n);
    note_state(run, "|");
}

/* What the group delivers at once; what it delivers later; and the number of its dead letters. */
static void describe_group(powered_run *run) {
    assert_ok(join(run, 0));
    note_jobs(run, 60000);
    bsk_sim_shift_wall_clock(run->w->sim, 2 * (int64_t)HOUR_MS);
    note_jobs(run, 2 * (int64_t)HOUR_MS);
    note_state(run, "%" PRIu64, info_of(&(test_bus){.bus = run->bus}, DEAD_LETTERS).end);
}

static void pending_messages_are_whole_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {join, 0, NULL},
        {with_key, 0, "0||0"},
        {settle, RETRY_LATER, "|0|0"},
        {with_key, 1, "|01|0"},
        {with_key, 2, "2|01|0"},
        {settle, GIVE_UP, "|01|1"},
        {with_key, 3, "3|01|1"},
        {settle, ACK, "|01|1"},
        {leave, 0, NULL},
        {retry_now, 0, "01||1"},
        {seek, 3, "3||1"},
        {join, 0, NULL},
        {settle, RETRY_LATER, "|3|1"},
        {leave, 0, NULL},
        {redrive, 0, "2|3|1"},
        {remove_stream, 0, "||1"},
    };
    /* A dead letter is stored before its message is settled, so that a cut can lose neither. */
    cut_the_power_throughout(*state,
                             &(powered_script){NULL, "||0", steps, COUNT_OF(steps), describe_group,
                                               .midway = "2|01|1", .midway_step = 5});
}

/* A group with too many gaps between its acks for its own row. */

enum { SCATTERED = 80 };

static bsk_err publish_many(powered_run *run, int count) {
    bsk_producer *out;
    bsk_err err = bsk_producer_open(run->bus, STREAM, NULL, STEP_MS, &out);
    for (int i = 0; !err && i < count; i++) err = bsk_publish(out, bsk_text("0"), NULL, STEP_MS);
    if (!err) err = bsk_producer_flush(out, STEP_MS);
    bsk_producer_close(out);
    return err;
}

static bsk_delivery *held[SCATTERED]; /* by offset; NULL once acked */

static bsk_err take_all(powered_run *run, int unused) {
    bsk_err err = join(run, unused);
    for (size_t i = 0; !err && i < SCATTERED; i++) err = bsk_next(run->in, STEP_MS, &held[i]);
    return err;
}

static bsk_err ack_multiples(powered_run *run, int stride) {
    bsk_err err = BSK_OK;
    for (int offset = 0; !err && offset < SCATTERED; offset += stride) {
        if (held[offset]) err = bsk_ack(held[offset], NULL);
        held[offset] = NULL;
    }
    return err ? err : bsk_consumer_flush(run->in, STEP_MS);
}

/* The strides whose multiples are all settled, since a step may take several writes. No other
 * message may be missing. */
static void describe_gaps(powered_run *run) {
    static const uint64_t strides[] = {2, 13, 3};
    bool came[SCATTERED] = {false}, may_be_acked[SCATTERED] = {false};
    assert_ok(join(run, 0));
    for (bsk_delivery *got; !bsk_next(run->in, 60000, &got); bsk_ack(got, NULL))
        came[bsk_offset(got)] = true;
    uint64_t end = info_of(&(test_bus){.bus = run->bus}, STREAM).end;
    bool settled = end == SCATTERED;
    for (size_t i = 0; settled && i < COUNT_OF(strides); i++) {
        for (uint64_t offset = 0; offset < end; offset += strides[i]) {
            may_be_acked[offset] = true;
            settled &= !came[offset];
        }
        if (settled) note_state(run, "%" PRIu64 ";", strides[i]);
    }
    for (uint64_t offset = 0; offset < end; offset++)
        assert_true(came[offset] || may_be_acked[offset]);
}

static void scattered_acks_are_whole_after_any_power_cut(void **state) {
    static const powered_step steps[] = {
        {publish_many, SCATTERED, NULL},
        {take_all, 0, NULL},
        {ack_multiples, 2, "2;"},
        {ack_multiples, 13, "2;13;"},  /* it erases some of the gaps' rows */
        {ack_multiples, 3, "2;13;3;"}, /* the rest fit in the group's row */
        {leave, 0, NULL},
        {seek, 0, ""},
    };
    cut_the_power_throughout(
        *state, &(powered_script){NULL, "", steps, COUNT_OF(steps), .describe = describe_gaps});
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ids_delays_and_latest_values_are_whole_after_any_power_cut),
        cmocka_unit_test(pending_messages_are_whole_after_any_power_cut),
        cmocka_unit_test(scattered_acks_are_whole_after_any_power_cut),
    };
    return RUN_ON_SIM(tests);
}
