/* A queue. It stores nothing: messages wait in memory, each producer's in its own list, and the
 * producers take turns to supply the ack tracker (queue.c). A producer is told how each of its
 * messages ended, on a new link if need be (queue_producer.c). */
#ifndef BSK_BUS_SERVER_QUEUE_H
#define BSK_BUS_SERVER_QUEUE_H

#include "bus/server/ack_tracker.h"

/* A producer, through all its sessions. Its id is its spans' origin; they may outlive it. */
typedef struct {
    bsk_entry entry;
    uint64_t id;
    bool resumes; /* it chose the id, and may come back with it */
    char sender[BSK_SENDER_MAX + 1];
    bsk_publisher *session; /* NULL while it is absent */
    bsk_item absence;
    int64_t forget_ms; /* while it is absent */
    uint32_t max_deliveries;

    bsk_list waiting;
    bsk_item turn;             /* among those with something waiting */
    uint32_t awaits_consumers; /* a digest, or 0: its jobs are held back until those are back */

    /* Numbers, to know its resends by. */
    bsk_ranges running;  /* published, with no outcome yet */
    bsk_ranges unresent; /* of those, from an earlier session; their outcome waits for a resend */
    bsk_ranges acked;
    bsk_list sent_outcomes, unsent_outcomes; /* any but plain acks, in this session and before */
    size_t sent_bytes;
} bsk_queue_producer;

typedef struct {
    bsk_publisher base;
    bsk_queue_producer *producer;
} bsk_queue_session;

typedef struct {
    bsk_channel base;
    bsk_ack_tracker tracker;
    bsk_table producers;
    bsk_list absent_producers;
    uint64_t ids_made;
    bsk_list turns;
    uint64_t backlog;   /* messages waiting with producers */
    bsk_list postponed; /* each until its `deadline_ms` */
    uint64_t postponed_count;
    bsk_list errors; /* published ones, which wait for a consumer */
    bool purging;

    /* If the queue has just been restarted, its consumers are on their way back. */
    int64_t made_ms;
    int64_t awaits_until_ms;   /* 0 unless a producer that is back too has said so */
    uint32_t consumers_back;   /* their digest */
    uint32_t consumers_digest; /* of all its consumers, as last told to the producers */
} bsk_queue;

static inline bsk_queue_producer *bsk_queue_producer_of(const bsk_queue *queue, uint64_t id) {
    return BSK_TABLE_FIND(&queue->producers, BSK_KEY(id), bsk_queue_producer);
}

/* Finds the producer's record, or makes one. `*is_new` says which. */
bsk_err bsk_queue_producer_open(bsk_queue *queue, bsk_queue_session *session,
                                const bsk_open_mail *open, bool *is_new);

/* Its waiting messages have been dropped. It is freed now, or kept for a grace. */
void bsk_queue_producer_close(bsk_queue *queue, bsk_queue_producer *producer, bool may_come_back);

/* Answers for the leading messages of a Publish if they are resends, and returns how many. If they
 * are new, it gives 0 and sets *fresh to how many are, and those now count as running. */
uint32_t bsk_queue_producer_admit(bsk_queue *queue, bsk_queue_producer *producer, uint64_t first,
                                  bsk_slice slice, uint32_t *fresh);

/* Tells the span's producer how it ended, and frees it. */
void bsk_queue_complete(bsk_queue *queue, bsk_span *span, bsk_publish_result result);

void bsk_queue_producer_confirm(bsk_queue *queue, bsk_queue_producer *producer,
                                const bsk_poll_mail *poll);

/* Forgets the absent producers whose time is up; with BSK_NEVER, all of them. */
void bsk_queue_forget_producers(bsk_queue *queue, int64_t now_ms);

#endif
