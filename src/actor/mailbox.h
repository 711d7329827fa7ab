/* A lock-free mailbox for many senders and one owner.
 *
 * Senders push on a stack whose top shares a word with three flags, so one compare-and-swap queues
 * a message, learns whether the actor was idle, and is refused if it has ended. The owner takes
 * the whole stack at once and reverses it into a queue of its own. The thread that sets BUSY owns
 * the actor until BUSY is cleared: it must see that the actor runs, and may meanwhile use the queue
 * directly.
 *
 * Senders keep no count of uncounted mail. A listing finds a mailbox's length by walking the stack,
 * and adding the length that the owner keeps of its queue. */
#ifndef BSK_ACTOR_MAILBOX_H
#define BSK_ACTOR_MAILBOX_H

#include "actor/internal.h"
#include "base/sync.h"
#include <busker/message.h>
#include <busker/pid.h>

typedef struct bsk_envelope {
    struct bsk_envelope *next;
    const bsk_type *type;
    bsk_pid sender;
    uint64_t ask;        /* of an encoded envelope: how many messages it holds */
    uint32_t generation; /* of the addressee, whose slot may be reused while this is on its way */
    uint16_t flags;
    uint8_t size_class;
} bsk_envelope;

enum { BSK_ENVELOPE_SIZE = (sizeof(bsk_envelope) + 15) / 16 * 16 };

static inline void *bsk_payload_of(bsk_envelope *envelope) {
    return (uint8_t *)envelope + BSK_ENVELOPE_SIZE;
}

static inline uint32_t bsk_messages_in(const bsk_envelope *envelope) {
    return envelope->flags & BSK_MAIL_ENCODED ? (uint32_t)envelope->ask : 1;
}

enum {
    BSK_BUSY = 1,      /* someone owns the actor */
    BSK_SIGNALLED = 2, /* it has a signal to look at before it goes idle */
    BSK_CLOSED = 4,    /* new mail is refused */
    BSK_MAILBOX_FLAGS = 7,
};

typedef struct {
    _Atomic uintptr_t top;
    /* The difference is the counted mail. Only the owner writes `handled`, so it needs no atomic
     * addition; an owner that queues directly lowers it for the same reason. */
    _Atomic uint32_t accepted, handled;
    /* The rest is the owner's, though a listing reads `front` and `length`. */
    _Atomic(bsk_envelope *) front;
    bsk_envelope *back;
    /* The messages in the queue. It may be 0 for a lone one, so that waking costs no count. */
    _Atomic uint32_t length;
    uint32_t routed; /* messages handled that came through the parent's router */
} bsk_mailbox;

static inline bsk_envelope *bsk_mailbox_front(bsk_mailbox *mailbox) {
    return BSK_PEEK(&mailbox->front);
}

static inline uint32_t bsk_queue_length(bsk_mailbox *mailbox) {
    uint32_t length = BSK_PEEK(&mailbox->length);
    return length ? length : bsk_mailbox_front(mailbox) != NULL;
}

/* By the owner, before it adds that many messages to its queue. */
static inline void bsk_queue_lengthen(bsk_mailbox *mailbox, uint32_t count) {
    BSK_POKE(&mailbox->length, bsk_queue_length(mailbox) + count);
}

/* By the owner, as it takes that many. */
static inline void bsk_queue_shorten(bsk_mailbox *mailbox, uint32_t count) {
    uint32_t length = BSK_PEEK(&mailbox->length);
    if (length) BSK_POKE(&mailbox->length, length - count);
}

static inline uint32_t bsk_mailbox_queued(bsk_mailbox *mailbox) {
    /* Acquire, against bsk_mailbox_count: what was handled was accepted first. */
    uint32_t handled = atomic_load_explicit(&mailbox->handled, memory_order_acquire);
    return BSK_PEEK(&mailbox->accepted) - handled;
}

/* By the owner: 1 for a message handled, -1 for one that it queued. */
static inline void bsk_mailbox_count(bsk_mailbox *mailbox, int change) {
    atomic_store_explicit(&mailbox->handled, BSK_PEEK(&mailbox->handled) + (uint32_t)change,
                          memory_order_release);
}

static inline void bsk_mailbox_enqueue(bsk_mailbox *mailbox, bsk_envelope *first,
                                       bsk_envelope *last, uint32_t count) {
    last->next = NULL;
    bool empty = !bsk_mailbox_front(mailbox);
    if (!empty || count > 1) bsk_queue_lengthen(mailbox, count);
    if (empty) BSK_POKE(&mailbox->front, first);
    else mailbox->back->next = first;
    mailbox->back = last;
}

/* Envelopes that are made in a row mostly lie in a row, so a walk can guess where it will be. */
static inline void bsk_prefetch_beyond(const bsk_envelope *from, const bsk_envelope *to) {
    enum { STEPS_AHEAD = 12 };
    uintptr_t stride = (uintptr_t)to - (uintptr_t)from;
    if (to) __builtin_prefetch((void *)((uintptr_t)to + stride * STEPS_AHEAD), 1);
}

typedef enum { BSK_PUSH_QUEUED, BSK_PUSH_WOKE, BSK_PUSH_FULL, BSK_PUSH_CLOSED } bsk_push;

static inline bool bsk_mailbox_reserve(bsk_mailbox *mailbox, uint32_t limit) {
    for (;;) {
        uint32_t handled = atomic_load_explicit(&mailbox->handled, memory_order_acquire);
        uint32_t accepted = BSK_PEEK(&mailbox->accepted);
        if (accepted - handled >= limit) {
            if (handled == BSK_PEEK(&mailbox->handled)) return false;
        } else if (atomic_compare_exchange_weak_explicit(&mailbox->accepted, &accepted,
                                                         accepted + 1, memory_order_relaxed,
                                                         memory_order_relaxed)) {
            return true;
        }
    }
}

/* After BSK_PUSH_WOKE the caller owns the actor, and must schedule it. */
static inline bsk_push bsk_mailbox_push(bsk_mailbox *mailbox, bsk_envelope *envelope,
                                        uint32_t limit) {
    bool counted = envelope->flags & BSK_MAIL_COUNTED;
    uintptr_t top = BSK_PEEK(&mailbox->top);
    /* An idle actor costs one atomic operation. Acquire: we inherit from bsk_mailbox_go_idle. */
    if (top == 0 && (!counted || bsk_mailbox_queued(mailbox) < limit) &&
        atomic_compare_exchange_strong_explicit(&mailbox->top, &top, BSK_BUSY, memory_order_acquire,
                                                memory_order_relaxed)) {
        bsk_mailbox_enqueue(mailbox, envelope, envelope, 1);
        if (counted) bsk_mailbox_count(mailbox, -1);
        return BSK_PUSH_WOKE;
    }
    if (top & BSK_CLOSED) return BSK_PUSH_CLOSED;
    if (counted && !bsk_mailbox_reserve(mailbox, limit)) return BSK_PUSH_FULL;
    while (!(top & BSK_CLOSED)) {
        envelope->next = (bsk_envelope *)(top & ~(uintptr_t)BSK_MAILBOX_FLAGS);
        /* Release: the owner's bsk_mailbox_collect sees the envelope whole. */
        uintptr_t pushed = (uintptr_t)envelope | (top & BSK_SIGNALLED) | BSK_BUSY;
        if (atomic_compare_exchange_weak_explicit(&mailbox->top, &top, pushed, memory_order_acq_rel,
                                                  memory_order_relaxed))
            return top & BSK_BUSY ? BSK_PUSH_QUEUED : BSK_PUSH_WOKE;
    }
    if (counted) atomic_fetch_sub_explicit(&mailbox->accepted, 1, memory_order_relaxed);
    return BSK_PUSH_CLOSED;
}

/* Sets flags, BUSY among them. True if the caller now owns the actor. */
static inline bool bsk_mailbox_mark(bsk_mailbox *mailbox, uintptr_t flags) {
    return !(atomic_fetch_or_explicit(&mailbox->top, flags | BSK_BUSY, memory_order_acq_rel) &
             BSK_BUSY);
}

/* By the owner: moves the stack to its queue. Returns 0 if there was neither mail nor a signal, and
 * otherwise one more than the number of envelopes. `lock` is that of bsk_mailbox_length. */
static inline size_t bsk_mailbox_collect(bsk_mailbox *mailbox, bsk_spin *lock) {
    const uintptr_t kept = BSK_BUSY | BSK_CLOSED;
    if (!(BSK_PEEK(&mailbox->top) & ~kept)) return 0;
    uintptr_t top = atomic_fetch_and_explicit(&mailbox->top, kept, memory_order_acquire);
    bsk_envelope *newest = (bsk_envelope *)(top & ~(uintptr_t)BSK_MAILBOX_FLAGS), *oldest = NULL;
    if (!newest) return 1;
    /* A listing may be walking this stack, or may come while a long one is in neither place.
     * Acquire, against the unlock of one that has just finished. */
    bool locks = newest->next || atomic_load_explicit(lock, memory_order_acquire);
    if (locks) bsk_spin_lock(lock);
    size_t count = 1;
    uint32_t messages = 0;
    for (bsk_envelope *each = newest, *older; each; oldest = each, each = older) {
        older = each->next;
        bsk_prefetch_beyond(each, older);
        each->next = oldest;
        count++;
        messages += bsk_messages_in(each);
    }
    bsk_mailbox_enqueue(mailbox, oldest, newest, messages);
    if (locks) bsk_spin_unlock(lock);
    return count;
}

/* All the messages that wait. Any thread may call it, holding the lock that the owner gives to
 * bsk_mailbox_collect. */
static inline uint32_t bsk_mailbox_length(bsk_mailbox *mailbox) {
    uint32_t length = bsk_queue_length(mailbox);
    if (BSK_PEEK(&mailbox->top) <= BSK_MAILBOX_FLAGS) return length;
    /* Acquire, against the pushes. Release: an owner that takes this stack sees the lock held. */
    uintptr_t top = atomic_fetch_or_explicit(&mailbox->top, 0, memory_order_acq_rel);
    for (const bsk_envelope *each = (bsk_envelope *)(top & ~(uintptr_t)BSK_MAILBOX_FLAGS); each;
         each = each->next)
        length += bsk_messages_in(each);
    return length;
}

/* By the owner: gives the actor up, unless mail or a signal has come. After a success another
 * thread may own it. Release: that thread sees all that we did to it. */
static inline bool bsk_mailbox_go_idle(bsk_mailbox *mailbox) {
    uintptr_t closed = BSK_PEEK(&mailbox->top) & BSK_CLOSED, expected = closed | BSK_BUSY;
    return atomic_compare_exchange_strong_explicit(&mailbox->top, &expected, closed,
                                                   memory_order_release, memory_order_relaxed);
}

#endif
