/* What an entity asks its processor to make durable. With no events it only checks that the entity
 * is still the one that may commit, so that no answer rests on a stale state. */
#ifndef BSK_APP_ENTITY_PROPOSAL_H
#define BSK_APP_ENTITY_PROPOSAL_H

#include "app/entity/state.h"
#include "app/projection/timer_rows.h"
#include "app/request.h"
#include "base/sync.h"

typedef enum {
    BSK_PROPOSED,  /* nothing has been done, and the entity may yet withdraw it */
    BSK_TAKEN,     /* it may be stored */
    BSK_WITHDRAWN, /* it never will be */
    BSK_SETTLED,   /* its receipt is final, and on its way back */
} bsk_proposal_stage;

typedef enum {
    BSK_PROPOSES_OUTCOME, /* of a command or a read */
    BSK_PROPOSES_SNAPSHOT,
    BSK_PROPOSES_ERASURE,
    BSK_PROPOSES_DELAY, /* of a timer that could not be given; it comes from the timer runner */
} bsk_proposal_kind;

/* What decide has done to a timer. In a proposal the three texts follow it. */
typedef struct {
    int64_t due_ns;
    size_t name_size, type_size, payload_size; /* with no type, it is cancelled */
} bsk_timer_change;

/* Shared. The entity touches only `stage` while the processor has it. */
typedef struct {
    const bsk_allocator *mem;
    _Atomic bsk_proposal_stage stage;
    bsk_proposal_kind kind;
    bsk_item item;
    bsk_pid entity_pid; /* BSK_NO_PID for a snapshot, which gets no answer */
    bsk_buffer data;    /* the events' bytes, or the snapshot */
    bsk_buffer events;  /* of bsk_stored_event; the processor fills in their offsets and times */
    bsk_buffer timers;  /* of bsk_timer_change */
    bsk_request_mail *timer; /* shared: the command, if a timer gives it */
    uint64_t up_to;          /* of an erasure, as in ErasureRow */
    bool latest, historic;   /* of a snapshot: loads begin at it; it is kept for ever */
    bool unread;             /* the command never came to decide */
    bsk_place head;          /* the entity's, before; and after, once it is back */
    bsk_receipt receipt;
    bool decided;          /* the processor has checked whether its command id is a duplicate */
    bool depends_on_write; /* the receipt holds only if the write is stored */
    char entity[BSK_ENTITY_NAME_MAX + 1];
    char command_id[BSK_NAME_MAX + 1];
} bsk_proposal;

typedef struct {
    bsk_proposal *proposal;
} bsk_proposal_mail;
BSK_EXTERN_MESSAGE(bsk_proposal_mail);

bsk_err bsk_proposal_new(const bsk_allocator *mem, bsk_bytes entity, bsk_place head,
                         bsk_proposal **out);

static inline bsk_stored_event *bsk_proposal_events(const bsk_proposal *proposal, size_t *count) {
    *count = proposal->events.size / sizeof(bsk_stored_event);
    return (void *)proposal->events.data;
}

static inline bsk_timer_key bsk_timer_key_in(const bsk_request_mail *command) {
    return (bsk_timer_key){bsk_from_proto(command->subject), bsk_from_proto(command->timer),
                           command->timer_due_ns};
}

/* BSK_EINVAL unless entities of that type take such a command. */
bsk_err bsk_check_command(const bsk_entity_type *type, bsk_msg command);

/* Drops the proposal's events and timers, and gives `err` and bsk_detail() as the reason. */
void bsk_proposal_refuse(bsk_proposal *proposal, bsk_err err);

/* Runs the entity's rule for the command, and puts the events or the refusal in the proposal. The
 * command is shared. */
void bsk_proposal_decide(bsk_proposal *proposal, const bsk_hosted_app *host,
                         const bsk_loaded_state *loaded, bsk_request_mail *command);

#endif
