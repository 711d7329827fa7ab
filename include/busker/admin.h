/* Seeing what a bus is doing, and mending it: in this process, a broker or a whole cluster.
 * Through a link with rights, each call needs `admin`. docs/operating/inspection.md has the rest.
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
    BSK_COUNT_DUPLICATES, /* acked and not stored, since their stream had their id */
    BSK_COUNTS,           /* later versions may count more */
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
    /* Only for a queue: */
    uint64_t retrying;     /* put off until a time */
    int64_t next_retry_ns; /* the first of those times */
    /* Only for a stream: */
    uint64_t delayed; /* wait to be appended, and are counted as published only then */
    int64_t id_window_ms;
    bool keeps_latest;
    bool backlog_is_bound; /* it is that of a group with a filter, so fewer may match */
    uint64_t identity; /* as in bsk_stream_info; 0 for an application's log that nobody has read */
} bsk_channel_info;

typedef struct {
    const char *address, *name;
    uint64_t consumers;
    uint64_t offset;  /* every message below it is acked, or gone */
    uint64_t backlog; /* unacked, with those redriven */
    uint64_t held;    /* with consumers, or kept for one whose link has just ended */
    uint64_t dead;
    int64_t oldest_ns; /* when the message at `offset` was stored */
    bool paused;
    uint64_t retrying;        /* failed or put off, and not yet handed out again */
    int64_t next_retry_ns;    /* when the first is due, or was; 0 if all wait for bsk_retry_now */
    uint64_t blocked;         /* read, and set aside behind an earlier message with their key */
    const char *blocking_key; /* the key that blocks the most, as in bsk_pending_info */
    /* Only in a survey of one address: the offsets of the dead letters that have been redriven.
     * Each of the `redriven_count` ranges is two numbers, its first and one past its last. */
    const uint64_t *redriven;
    size_t redriven_count;
    uint64_t expired; /* skipped for that reason, since the group was made */
    /* With a filter, `backlog` is only an upper bound: it includes every message that the group has
     * yet to look at. The patterns are left out once a page of the survey has 4 MiB of them. */
    bool filtered;
    const char *const *match_keys;
    size_t match_key_count;
    const char *const *match_types;
    size_t match_type_count;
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
    int64_t lapsed_ns;     /* when its lease ran out, if it is no longer a member */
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
    /* The latest of each node's actors, as bsk_inspect_node gives them. */
    void (*dead_letter)(void *user, const bsk_dead_letter *dead);
    /* `node` is also called for each node whose lease ran out in the last hour, because it died or
     * lost the database, unless a later node has its name or its URL. */
    bool lapsed_nodes;
} bsk_survey_options;

/* Lists every stored stream, and the topics and queues that have clients, or have had traffic in
 * the last two minutes. It creates nothing. The parts are read one after another, while the bus
 * goes on, and the timeout holds for each page of up to 2,000 channels. */
BSK_API bsk_err bsk_survey(bsk_bus *bus, const bsk_survey_options *options, int64_t timeout_ms);

typedef enum {
    BSK_PENDING_HELD = 1,
    BSK_PENDING_RETRYING,
    BSK_PENDING_BLOCKED,
} bsk_pending_state;

/* Its texts are one line of UTF-8 each: control characters become spaces, and invalid bytes '?'. */
typedef struct {
    bsk_pending_state state;
    uint64_t offset;
    bool redriven;
    const char *key;   /* its first 255 bytes */
    uint32_t attempts; /* that have failed */
    const char *error; /* the last one's reason, cut to 256 bytes */
    int64_t due_ns;    /* of a retry; 0 if it waits for bsk_retry_now */
    bsk_pid holder;    /* as in bsk_client_info; none while the holder's link is down */
} bsk_pending_info;

typedef struct {
    size_t size;
    const char *group;
    void (*visit)(void *user, const bsk_pending_info *message); /* borrows it */
    void *user;
    bsk_pending_state only; /* by default all */
    uint64_t limit;         /* by default none */
} bsk_pending_options;

/* Lists the messages that bsk_group_info counts: the held ones and then the retrying ones, each
 * oldest first, and then the blocked ones. BSK_ENOTFOUND if there is no such group. The timeout
 * holds for each page of up to 256. The group goes on meanwhile, so a message that changes its
 * state may be missed, or listed in both. */
BSK_API bsk_err bsk_list_pending(bsk_bus *bus, const char *address,
                                 const bsk_pending_options *options, int64_t timeout_ms);

/* Repair. Each call returns once its effect is stored. It gives BSK_ENOTFOUND for a stream or a
 * group that is not there; after BSK_ETIMEOUT or BSK_EUNKNOWN it may have been done. */

typedef struct {
    size_t size;
    const char *group;
    bsk_from to; /* a place in a stream */
    uint64_t to_offset;
    int64_t to_time_ns;
    bool dry_run; /* changes nothing, and tells what it would do now */
    /* For bsk_redrive, another place: */
    uint64_t from_offset;
    int64_t from_time_ns;
    bsk_from from;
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
 * sees them. They stay in the dead-letter stream, but are not redriven twice. It gives those
 * from `from` and before `to`, which are places in the dead-letter stream; if `to` is left as
 * BSK_FROM_START, there is no upper limit. */
BSK_API bsk_repair bsk_redrive;

/* Makes all of a group's retries due now, and counts them as `repeated`. Their attempts stand. */
BSK_API bsk_repair bsk_retry_now;

/* Deletes a stream's messages before a place; or fails all that wait in a queue. */
BSK_API bsk_repair bsk_trim;

/* Deletes a group, whose consumers are refused; or a stream with its groups, which its clients then
 * make anew, empty. Dead-letter streams stay. A queue is trimmed and resumed. */
BSK_API bsk_repair bsk_remove;

#endif
