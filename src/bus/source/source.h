/* A source and its coordinator. The application's threads work on the coordinator's table under
 * its lock, and ring a wake-up; so adding never waits, and stopping needs no memory. The
 * coordinator's actor gives each source an actor in its turn, and publishes its failure once that
 * has ended. */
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
    int64_t drain_ms;

    /* Under the coordinator's lock. Only the source's actor, while it lives, writes the status. */
    bsk_entry entry;
    bsk_item turn;    /* among the waiting or the running */
    unsigned holders; /* the table, and threads that wait for its end */
    bsk_source_status status;
    bsk_actor_event *wakeup;
    bool stop_wanted;

    /* The source's actor's, and after its end the coordinator's. */
    bsk_pid pid;
    bsk_producer *producer;
    bsk_alarm alarm;
    uint64_t emitted;
    bool open_called, opened, full, complete, cut_short;
    int fd;                 /* that ends its idleness, or -1 */
    int64_t wake_ms;        /* when `next` is due */
    int64_t deadline_ms;    /* for outcomes, once it is complete or cut short */
    bsk_timer report_timer; /* set once the producer is the one for its error */
};

/* Starts its actor, as a child that the caller watches. With the lock held. After a failure there
 * is no Down, and no callback. */
bsk_err bsk_source_spawn(bsk_ctx *ctx, bsk_source *source);

/* Keeps the first failure, with its detail. With the lock held. */
void bsk_source_note_failure(bsk_source *source, bsk_err err);

/* In coordinator_actor.c. */
bsk_err bsk_coordinator_spawn(bsk_coordinator *coordinator);
void bsk_coordinator_unref(bsk_coordinator *coordinator);

#endif
