/* Seeing what a bus is doing, and mending it: in this process, a broker or a whole cluster.
 * Through a link with rights, each call needs `admin`. docs/inspection.md has the rest.
 * Blocks: up to timeout_ms. */
#ifndef BUSKER_ADMIN_H
#define BUSKER_ADMIN_H

#include <busker/consumer.h>
#include <busker/inspect.h>
#include <busker/store.h>

/* What is counted, in messages but for the second. */
typedef enum {
    BSK_COUNT_PUBLISHED,
    BSK_COUNT_PUBLISHED_BYTES,
    BSK_COUNT_DELIVERED,
    BSK_COUNT_ACKED,
    BSK_COUNT_FAILED, /* by a consumer, or by its leaving or overrunning */
    BSK_COUNT_LOST,   /* to a slow subscriber, or to a reader that retention overtook */
    BSK_COUNT_DEAD,   /* sent to the dead letters */
    /* Published, and failed by the bus and not by a consumer: for a full store, say, or expiry. */
    BSK_COUNT_FAILED_PUBLISHES,
    BSK_COUNTS, /* later versions may count more */
} bsk_counter;

/* Such as "published_bytes". The text is static. */
BSK_API const char *bsk_counter_name(bsk_counter counter);

typedef struct {
    uint64_t total;    /* since the node started */
    double per_second; /* over about the last five seconds */
} bsk_count;

/* Later versions may add fields at the end of each of these. Times are since 1970, UTC, or 0 for
 * none. Absent texts are empty. */

typedef struct {
    const char *address; /* for a topic's subscribers, perhaps a pattern */
    bsk_channel_kind kind;
    const char *owner; /* in a cluster, the node that has this queue or stream */
    uint64_t producers, consumers;
    uint64_t backlog;        /* unacked; in a stream, by the group that is furthest behind */
    uint64_t held;           /* with consumers now */
    int64_t oldest_ns;       /* when the oldest of the backlog was published */
    bool paused;             /* the queue, or any group of the stream */
    const bsk_count *counts; /* by bsk_counter */
    /* Only for a stream: */
    uint64_t start, end, bytes;
    uint64_t groups;
    uint64_t dead; /* its groups' dead letters that have not been redriven */
    int64_t retain_age_ms;
    uint64_t retain_bytes;
    bool retain_acked;
} bsk_channel_info;

typedef struct {
    const char *address, *name;
    uint64_t consumers;
    uint64_t offset;  /* every message below it is acked, or gone */
    uint64_t backlog; /* unacked, with those redriven */
    uint64_t held;
    uint64_t dead;
    int64_t oldest_ns; /* when the message at `offset` was stored */
    bool paused;
} bsk_group_info;

typedef struct {
    const char *address;
    bool consumes;
    const char *group;
    const char *sender_name; /* as bsk_sender_name gives */
    bsk_pid pid;             /* of its handle, or of what stands for that on another node */
    uint64_t held;
} bsk_client_info;

typedef struct {
    bsk_node id;
    const char *name, *url; /* in a cluster */
    bool asked;             /* the one that this call went to */
    const char *error;      /* why it could not be reached; what it holds in memory is missing */
    const bsk_count *counts;
    uint64_t actors;       /* not counted in a survey of one address */
    uint64_t dead_letters; /* its actors', as in bsk_runtime_stats */
} bsk_node_info;

typedef struct {
    const char *name;
    uint32_t partitions;
} bsk_app_info;

/* Set the functions for what you want to see. Each borrows its info. Channels come in the order of
 * their addresses, each followed by its groups and its clients. */
typedef struct {
    size_t size;
    const char *address; /* only this channel, else BSK_ENOTFOUND; by default all */
    void *user;
    void (*channel)(void *user, const bsk_channel_info *channel);
    void (*group)(void *user, const bsk_group_info *group);
    void (*client)(void *user, const bsk_client_info *client);
    void (*node)(void *user, const bsk_node_info *node);
    void (*actor)(void *user, const bsk_actor_info *actor);  /* the first 10,000 of each node */
    void (*app)(void *user, const bsk_app_info *app);        /* each that the store knows */
    void (*store)(void *user, const bsk_store_usage *usage); /* if there is one, and it can tell */
    /* Only `node` is called, for the node that is asked, with its counts as of up to a second ago.
     * That needs no store. Its `error` is set while it is cut off from its cluster's database. */
    bool counts_only;
} bsk_survey_options;

/* Lists every stored stream, and the topics and queues that have clients, or have had traffic in
 * the last two minutes. It creates nothing. The parts are read one after another, while the bus
 * goes on, and the timeout holds for each page of up to 2,000 channels. */
BSK_API bsk_err bsk_survey(bsk_bus *bus, const bsk_survey_options *options, int64_t timeout_ms);

/* Repair. Each call returns once its effect is stored. It gives BSK_ENOTFOUND for a stream or a
 * group that is not there; after BSK_ETIMEOUT or BSK_EUNKNOWN it may have been done. */

typedef struct {
    size_t size;
    const char *group;
    bsk_from to; /* a place in a stream */
    uint64_t to_offset;
    int64_t to_time_ns;
    bool dry_run; /* changes nothing, and tells what it would do now */
} bsk_repair_options;

typedef struct {
    size_t size;
    uint64_t lost;     /* messages deleted, or that the group will now never get */
    uint64_t repeated; /* messages that the group will get again */
} bsk_repair_result;

/* `out` may be NULL; otherwise the caller has set its size. */
typedef bsk_err bsk_repair(bsk_bus *bus, const char *address, const bsk_repair_options *options,
                           int64_t timeout_ms, bsk_repair_result *out);

/* Stops handing out a queue's messages, a group's, or with no group those of all the groups that a
 * stream has. Publishing goes on, and consumers keep what they hold. A queue's pause, like its
 * messages, is only in memory. */
BSK_API bsk_repair bsk_pause;
BSK_API bsk_repair bsk_resume;

/* Has a group go on from a place, with all before it acked and nothing after. */
BSK_API bsk_repair bsk_seek_group;

/* Gives a group its dead letters again, as they first came and with fresh attempts. No other reader
 * sees them. They stay in the dead-letter stream, but are not redriven twice. */
BSK_API bsk_repair bsk_redrive;

/* Deletes a stream's messages before a place; or fails all that wait in a queue. */
BSK_API bsk_repair bsk_trim;

/* Deletes a group, whose consumers are refused; or a stream with its groups, which its clients then
 * make anew, empty. Dead-letter streams stay. A queue is trimmed and resumed. */
BSK_API bsk_repair bsk_remove;

#endif
