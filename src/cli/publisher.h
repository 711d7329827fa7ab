/* A producer that accounts for every message to the user: it reads the outcomes, says what it is
 * waiting for, and gives up at a timeout or a signal. */
#ifndef CLI_PUBLISHER_H
#define CLI_PUBLISHER_H

#include "cli/offset_lines.h"
#include "cli/progress.h"
#include "program/client.h"

typedef enum { STALL_NONE, STALL_NO_CONSUMER, STALL_NO_BROKER } stall_cause;

typedef struct {
    /* Set these before opening. */
    const char *address;
    bsk_channel_kind kind;
    int64_t timeout_ms; /* with messages unsettled and no outcome; or BSK_FOREVER */
    uint32_t max_deliveries;
    int source_fd; /* where the messages come from, or -1 */
    bool prints_offsets;

    client broker;
    bsk_producer *producer;
    int fd;
    size_t max_payload;
    progress progress;

    uint64_t published;
    uint64_t outcomes[BSK_UNKNOWN + 1];
    uint64_t duplicates, conflicts; /* among the acked, and among the failed */
    uint64_t expired;               /* left out */
    offset_lines lines;
    bool needs_details; /* of outcomes: offsets, or which are duplicates or conflicts */
    uint64_t complaints;
    int64_t moved_ms;  /* when a message was last settled, or none was waiting */
    int64_t polled_ms; /* when the cause of a stall was last checked */
    stall_cause waiting_for;
    bool gave_up;
} publisher;

/* Call publisher_close afterwards, whatever the result. */
bsk_err publisher_open(publisher *self);
void publisher_close(publisher *self);

/* Waits for room if need be. */
bsk_err publisher_send(publisher *self, bsk_bytes payload, const bsk_publish_options *options);

/* Counts a message that is left out, as it has expired. */
void publisher_skip_expired(publisher *self);

/* Waits until `source_fd` is readable. */
bsk_err publisher_await_source(publisher *self);

/* Waits for the remaining outcomes, unless it has given up. Returns 0 if every message was acked,
 * else the exit status, having said why. `refused` says that one more could not be sent. */
int publisher_finish(publisher *self, bool refused);

#endif
