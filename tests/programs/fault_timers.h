/* The application "timers" of a fault run, which fault_broker.c hosts and fault_client.c uses. An
 * entity has a few timers. Each of its commands gives one event, which is a copy of the command. */
#ifndef PROGRAMS_FAULT_TIMERS_H
#define PROGRAMS_FAULT_TIMERS_H

#include <busker/app.h>

enum { TIMER_SET, TIMER_CANCELLED, TIMER_RANG };

typedef struct {
    uint32_t kind, slot;
    uint64_t number; /* of the command; for TIMER_RANG, of the one that set the timer */
    int64_t due_ns;
} timer_command, timer_event;
BSK_FLAT_MESSAGE(timer_command);
BSK_FLAT_MESSAGE(timer_event);

#endif
