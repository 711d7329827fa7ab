/* An Open that waits for its answer. */
#ifndef BSK_BUS_SERVER_STREAM_ADMISSION_H
#define BSK_BUS_SERVER_STREAM_ADMISSION_H

#include "bus/server/stream/stream.h"

/* Not a failure: the pending open stays, and is considered again later. It is no real code, since a
 * store may refuse a write with any of those. */
#define BSK_WAIT ((bsk_err)255)

typedef struct {
    bsk_item item;
    bsk_open_mail *open; /* a shared copy, which is ours to change */
    bsk_caller caller;
    bsk_read *read; /* it waits for this, if set */
    bool has_acted; /* it has taken its name, set its rules or run its admin command */
    bool has_measured, has_measured_dead;
    bsk_stored_stream measured;
    bool has_counted;
    uint64_t skipped; /* of the group's messages that wait in the store, by a seek */
    uint64_t writes_before, probes_before; /* begun when it came */
    uint64_t lost, repeated;               /* by its admin command */
    bsk_opened_mail *page;                 /* shared; the messages that it asked for */
    bool has_latest_wanted;
    uint64_t latest_wanted; /* the log's end, which the latest values must stand for */
} bsk_pending_open;

/* Frees it. Unless `refusal` is BSK_OK, its client is first told that. */
void bsk_end_pending_open(bsk_stream *stream, bsk_pending_open *done, bsk_err refusal);

/* BSK_WAIT, or why the store is refusing writes. */
bsk_err bsk_await_write(const bsk_stream *stream);

static inline bsk_err bsk_await_row(const bsk_stream *stream, const bsk_row *row) {
    return bsk_row_is_stored(stream, row) ? BSK_OK : bsk_await_write(stream);
}

/* Leaves the place in the Open's from_offset. */
bsk_err bsk_find_place(bsk_stream *stream, bsk_pending_open *pending, bsk_opened_mail *answer);

/* BSK_WAIT until `measured` describes the dead-letter stream of the Open's group. */
bsk_err bsk_measure_dead_letters(bsk_stream *stream, bsk_pending_open *pending);

/* In existence.c. BSK_OK once the stream exists, or if the Open can be answered without it. An Open
 * that `creates` the stream goes ahead a little earlier, so that its own rows share the first
 * write. */
bsk_err bsk_await_existence(bsk_stream *stream, const bsk_pending_open *pending, bool creates);

/* In queries.c. The second gives BSK_OK once the latest values reflect all that was acked before
 * the Open came, or the store refuses to have them catch up: the rest is then in the log. */
bsk_err bsk_stream_answer_query(bsk_stream *stream, bsk_pending_open *pending,
                                bsk_opened_mail *answer);
bsk_err bsk_await_latest(bsk_stream *stream, bsk_pending_open *pending);

/* In admin_commands.c. */
bsk_err bsk_stream_run_admin_command(bsk_stream *stream, bsk_pending_open *pending);

#endif
