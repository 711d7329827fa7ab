/* Keeps one order for all that a bus's producers publish to topics.
 *
 * Those producers share the sequencer's lock, and only the latest to publish has an open batch.
 * When another publishes, that batch goes in flight and joins one queue, which is sent from its
 * head. The link and the topics' one channel keep that order. Short runs of messages are gathered
 * in a shared batch and sent as one Bundle, so going round many topics does not cost a mail for
 * each message.
 *
 * The queue waits for receipts and never for acks, so a subscriber that holds a topic back fills
 * only that producer's window. It also waits for a producer that is opening. The messages of one
 * that the bus turns away, or that overfill the window it is granted, are set aside: they keep
 * their own order and stop no others.
 *
 * All but the first three functions need the lock. */
#ifndef BSK_BUS_CLIENT_SEQUENCER_H
#define BSK_BUS_CLIENT_SEQUENCER_H

#include "bus/client/producer.h"

typedef struct bsk_sequencer {
    bsk_cond_lock lock;
    bsk_refs refs; /* the bus's, its producers' and its actor's */
    bsk_runtime *rt;
    const bsk_allocator *mem;
    size_t producers;      /* that have not finished */
    bsk_producer *latest;  /* or NULL */
    bsk_list queue;        /* entries that have not been sent */
    bsk_open_batch shared; /* the messages of the queue's last entries */
    uint64_t publishes;    /* plain Publish mails that await a receipt */

    bsk_list bundled; /* entries whose Bundle awaits its Receipt, oldest first */
    uint64_t serial;  /* of the last Bundle */
    bsk_pid actor;    /* gets the Receipts; started for the first Bundle */
    bsk_actor_event *wakeup;
} bsk_sequencer;

/* NULL if there is no memory. The next accepts NULL. */
bsk_sequencer *bsk_sequencer_new(bsk_runtime *rt, bool local);
void bsk_sequencer_unref(bsk_sequencer *sequencer);

/* For a producer that has not started. With NULL it gets a sequencer of its own. */
bsk_err bsk_sequencer_join(bsk_sequencer *sequencer, bsk_producer *producer);

/* The producer has finished, and what it has not sent never will be. */
void bsk_sequencer_leave(bsk_producer *producer);

/* Before a producer that is not the latest adds to its open batch. */
bsk_err bsk_sequencer_switch_to(bsk_producer *producer);

/* Seals all that has been published up to the producer's last message, and sends what it can. */
bsk_err bsk_sequencer_seal(bsk_producer *producer);

/* Sends what it can, and seals the rest if little is in transit. */
void bsk_sequencer_advance(bsk_sequencer *sequencer);

/* The same, after any change to a producer's session. */
void bsk_sequencer_update(bsk_producer *producer);
void bsk_sequencer_opened(bsk_producer *producer, const bsk_opened_mail *opened);

/* Moves an entry to the end of a list, or with NULL out of any. */
void bsk_sequencer_place(bsk_in_flight *entry, bsk_list *list);

/* Before an entry is freed. */
void bsk_sequencer_forget(bsk_in_flight *entry);

/* In bundles.c. */

/* Sends the entries from the queue's head to `last`, which are one slice of a shared batch. It
 * moves none of them. */
bsk_err bsk_sequencer_send_bundle(bsk_sequencer *sequencer, const bsk_in_flight *last,
                                  size_t entries);

/* For a bundled entry whose session has ended. It ends "unknown" unless its Receipt has come, which
 * may still be in the actor's mailbox. */
void bsk_sequencer_cut_off(bsk_in_flight *entry);

void bsk_sequencer_stop_actor(bsk_sequencer *sequencer);

#endif
