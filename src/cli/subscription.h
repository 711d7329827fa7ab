/* What `sub` and `work` share: a consumer whose state and losses are told to the user. */
#ifndef CLI_SUBSCRIPTION_H
#define CLI_SUBSCRIPTION_H

#include "program/client.h"

typedef struct {
    const char *address;
    bsk_channel_kind kind;
    bsk_consumer_options options; /* the command adds its own before opening */
    client broker;
    bsk_consumer *consumer;
    int fd;

    uint64_t settled;
    uint64_t confirmed; /* how many of those the broker has confirmed */
    int64_t polled_ms;
    uint64_t lost;
    uint64_t gaps; /* a topic's broken links, or a stream's replacements: any number may be lost */
    bool cut_off;  /* from a topic's gap until it has subscribed again */
    bool in_doubt; /* the latest acks can never be confirmed */
} subscription;

extern const option subscription_options[];

/* Checks the address and the options, and sets `kind` and `options`. Call subscription_close
 * afterwards, whatever the result. */
bsk_err subscription_init(subscription *self, const char *address);

/* Connects, catches the signals to stop, and says `subscribed`. */
bsk_err subscription_open(subscription *self);

/* Passes on the channel's errors. Call it before each wait; it may shorten *wait_ms. */
bsk_err subscription_poll(subscription *self, int64_t *wait_ms);

/* True of a queue or a group. Elsewhere an ack only makes room. */
bool subscription_acks_count(const subscription *self);

/* Counts a message as settled, given the result of bsk_ack, bsk_nack or the like. A result that
 * says that it settled nothing is told to the user, and is no failure. */
bsk_err subscription_settled(subscription *self, bsk_err result);

/* Says on standard error which key the message deletes, and then `remark`. */
void tell_of_deletion(const bsk_delivery *deletion, const char *remark);

/* Reports err, waits for the acks to be confirmed, through a reconnection if need be, and
 * returns the exit status. */
int subscription_close(subscription *self, bsk_err err);

#endif
