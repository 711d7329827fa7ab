/* Sources, their coordinator, and the forwarder, which is one kind of source. This folder uses the
 * bus as a client does.
 *
 * The application's threads work on the coordinator's table under its lock, and signal its actor;
 * so adding never waits, and stopping needs no memory. The coordinator's actor, on a worker thread,
 * starts an actor for each source when there is room, and publishes the source's failure once that
 * actor has ended. A source's actor runs the user's code on the blocking pool. */
#ifndef BSK_BUS_SOURCE_SOURCE_H
#define BSK_BUS_SOURCE_SOURCE_H

#include "actor/internal.h"
#include <busker/source.h>

struct bsk_coordinator {
    bsk_cond_lock lock;
    bsk_refs refs;
    bsk_runtime *rt;
    bsk_bus *bus;
    bsk_pid pid;
    uint32_t max_running;

    /* Under the lock. */
    bsk_actor_event *wakeup;
    bsk_table sources;
    bsk_list waiting, running;
    bsk_list reporting; /* failed sources that have ended, and whose report still waits */
    uint32_t running_count;
    bool closing;
};

struct bsk_source {
    bsk_coordinator *coordinator;
    bsk_source_type type;
    void *user;
    bsk_producer_options producer_options;
    char producer_name[BSK_NAME_MAX + 1];
    bsk_backoff retry;
    int64_t drain_ms, flush_ms;

    /* Under the coordinator's lock. Only the source's actor, while it lives, writes the status. */
    bsk_entry entry;
    bsk_item item; /* among the waiting, the running or the reporting */
    unsigned refs; /* the table, the reporting list, and threads that wait for its end */
    bsk_source_status status;
    bsk_actor_event *wakeup;
    bool stop_wanted;

    /* These belong to the source's actor, and after its end to the coordinator. */
    bsk_pid pid;
    bsk_producer *producer;
    bsk_alarm alarm;
    uint64_t emitted;
    bool open_called, opened, full, complete, cut_short;
    int fd;          /* that it waits for, or -1 */
    int64_t wake_ms; /* when `next` is due */
    int64_t next_flush_ms;
    int64_t deadline_ms; /* for outcomes, once it is complete or cut short; then for its report */
    bsk_timer report_timer; /* set once `producer` is publishing the source's failure */
};

/* These two are for a source's callbacks. The first is bsk_emit for bsk_publish_position. */
bsk_err bsk_emit_position(bsk_source *source, bsk_bytes position);
bool bsk_source_is_connected(bsk_source *source);

/* Starts its actor, as a child that the caller watches. With the lock held. After a failure there
 * is no Down, and no callback. */
bsk_err bsk_source_spawn(bsk_ctx *ctx, bsk_source *source);

/* Keeps the first failure, with its detail. With the lock held. */
void bsk_source_note_failure(bsk_source *source, bsk_err err);

/* With the lock held. */
void bsk_source_unref(bsk_source *source);

/* In coordinator_actor.c. */
bsk_err bsk_coordinator_spawn(bsk_coordinator *coordinator);
void bsk_coordinator_unref(bsk_coordinator *coordinator);

#endif
