/* Projectors: functions of an event that read storages and declare intents.
 * docs/guide/projections.md explains them. */
#ifndef BUSKER_PROJECTOR_H
#define BUSKER_PROJECTOR_H

#include <busker/backoff.h>
#include <busker/event.h>
#include <busker/producer.h>

/* Both serve only the call that was given them. */
typedef struct bsk_storages bsk_storages;
typedef struct bsk_intents bsk_intents;

typedef struct {
    size_t size;
    /* A sync projector commits with the event, and its failure refuses the command. It may use only
     * internal storages. An async one follows at its own pace, and tries a failing event again. */
    bool sync;
    const bsk_type *const *events; /* BSK_TYPES(…) that it wants; default: every event */
    /* The rest is for async projectors. */
    const char *stream;       /* an address to read in place of the application's events */
    uint32_t buffer;          /* it commits at this many changed rows and effects; default 1,000 */
    int64_t flush_ms;         /* or this long after the first; default 100; BSK_NONE: each event */
    const bsk_backoff *retry; /* it never runs out of attempts */
    uint32_t effect_threads;  /* that its partitions share for external intents; default one each */
} bsk_intake;

typedef struct {
    size_t size;
    const char *name; /* one part of an address; its offsets and rows are stored under it */
    /* Runs on a blocking pool, one call at a time for each partition. */
    bsk_err (*project)(void *user, const bsk_event *event, bsk_storages *state,
                       bsk_intents *intents);
    const bsk_intake *intake; /* default: async, every event */
    uint32_t max_intents;     /* for one event; default 10,000 */
    void *user;
    /* An optional factory: each partition's `project` gets what `open` made in place of `user`.
     * They run whenever the partition starts and stops here. */
    bsk_err (*open)(void *user, uint32_t partition, void **out);
    void (*close)(void *opened);
    /* Change it when the rows should change: they are then built again, beside those in use. */
    uint32_t version;
    /* Added to an application that has events, it sends intents and commands for those too. */
    bool sends_history;
    /* It writes only rows whose key is the event's, so an erasure need not rebuild it. */
    bool by_entity;
    /* And an entity's rows are built only when they are first read. It cannot send anything. */
    bool lazy;
} bsk_projector;

/* A storage is named by a view of the projector's, one of these, or a storage of the schema's. */
#define BSK_RECORDS "records" /* rows that only this projector sees, for each partition */
#define BSK_BUS "bus"         /* external; see bsk_intend_publish */

/* Reads a row of this partition, as the projector's own intents so far would leave it, or gives
 * BSK_ENOTFOUND. Any view may be read. An external storage is asked afresh.
 * Owner: valid until the projector returns. */
BSK_API bsk_err bsk_get(bsk_storages *state, const char *storage, bsk_bytes key, bsk_bytes *value);

/* Later versions may add fields at the end. */
typedef struct {
    bsk_bytes key, value;
} bsk_row;

/* As bsk_get, for up to `limit` rows of a view or the records, in the order of memcmp: from `from`
 * and, if `to` is not empty, below `to`. They may take 64 MiB.
 * Owner: valid until the projector returns. */
BSK_API bsk_err bsk_get_range(bsk_storages *state, const char *storage, bsk_bytes from,
                              bsk_bytes to, size_t limit, const bsk_row *const **rows,
                              size_t *count);

/* As bsk_get, for a view's row merged with what the other partitions have stored. Async only. */
BSK_API bsk_err bsk_get_merged(bsk_storages *state, const char *view, bsk_bytes key,
                               bsk_bytes *value);

/* Reads the state of the entity in hand, as it was just after this event. Async only.
 * Owner: valid until the projector returns. */
BSK_API bsk_err bsk_get_state(bsk_storages *state, bsk_msg *out);

/* Reads an earlier event from the log of the entity in hand, or gives BSK_ENOTFOUND.
 * Owner: valid until the next call of this, or until the projector returns. */
BSK_API bsk_err bsk_get_event(bsk_storages *state, uint64_t version, const bsk_event **out);

typedef enum {
    BSK_CREATE, /* BSK_EEXISTS if the row is there */
    BSK_UPDATE, /* BSK_ENOTFOUND unless it is */
    BSK_PUT,    /* either */
    BSK_DELETE,
} bsk_intent_kind;

/* Declares an intent, and copies it. A key is at most 1 KiB and a value 8 MiB. Nothing is applied
 * unless the projector returns BSK_OK and every one of its intents was accepted. */
BSK_API bsk_err bsk_intend(bsk_intents *intents, bsk_intent_kind kind, const char *storage,
                           bsk_bytes key, bsk_bytes value);

/* Adds to a row that holds a number, as those of counts and sums do. A missing row is 0. */
BSK_API bsk_err bsk_intend_add(bsk_intents *intents, const char *storage, bsk_bytes key,
                               int64_t amount);

/* Publishes on the application's bus, with the stable key as the header `busker-intent`. Of the
 * options it takes the key, the type and the headers, and refuses those that are for streams. */
BSK_API bsk_err bsk_intend_publish(bsk_intents *intents, const char *address, bsk_bytes payload,
                                   const bsk_publish_options *options);

/* A command that is given if another is refused. */
typedef struct {
    size_t size;
    bsk_msg command;
    const char *type; /* with `id`, its entity; default: the event's */
    bsk_bytes id;
} bsk_compensation;

/* Gives a command to an entity of this application, exactly once. If that is refused, `if_refused`
 * is given exactly once, with bsk_decision_cause; if there is none, the refusal is logged. */
BSK_API bsk_err bsk_intend_command(bsk_intents *intents, const char *type, bsk_bytes id,
                                   bsk_msg command, const bsk_compensation *if_refused);

/* Fails the event, as an intent that is not accepted does, with `err` and bsk_detail(). For
 * functions that build intents. Returns err. */
BSK_API bsk_err bsk_spoil(bsk_intents *intents, bsk_err err);

/* Later versions may add fields at the end. */
typedef struct {
    bsk_intent_kind kind;
    bsk_bytes key, value;
    const char *stable_key; /* the same at every attempt: letters, digits and hyphens */
} bsk_intent;

/* An external storage: embed this in a struct of your own. Its intents go out in order, at least
 * once, before the offset that covers them is stored. It must outlive the runtime.
 * Threads: a blocking pool's, several at once. */
typedef struct bsk_storage bsk_storage;
struct bsk_storage {
    size_t size;
    const char *name;
    /* Returns once the intent has taken effect. After a failure it is tried again, unless that
     * came through bsk_storage_refuse. */
    bsk_err (*apply)(const bsk_storage *self, const bsk_intent *intent);
    /* Optional. Vets an intent as it is declared, so that a bad one fails its event whole. */
    bsk_err (*check)(const bsk_storage *self, const bsk_intent *intent);
    /* Optional. Gives the caller a reference to the key's value, or BSK_ENOTFOUND. */
    bsk_err (*get)(const bsk_storage *self, bsk_bytes key, bsk_buf **value);
};

/* These three are for `apply` and `get`, on the thread that called them. The first two return err.
 *
 * Marks the failure of `apply` as permanent: the intent becomes a dead letter, with bsk_detail() as
 * its reason, and the partition goes on. */
BSK_API bsk_err bsk_storage_refuse(bsk_err err);

/* Has the next attempt wait at least this long, up to a day. */
BSK_API bsk_err bsk_storage_retry_after(bsk_err err, int64_t delay_ms);

/* Whether the application is closing or the partition moving. Both wait for a call in progress, so
 * one that may take long should ask often, and then fail. */
BSK_API bool bsk_storage_interrupted(void);

/* How a view's rows come from events, and how those of several partitions merge. */
typedef enum { BSK_LATEST, BSK_COUNT, BSK_SUM } bsk_fold;

/* A table that can be read from outside. Each row belongs to one projector and one partition. */
typedef struct {
    size_t size;
    const char *name; /* one part of an address */
    bsk_fold fold;
    /* The projector that writes it. Without one, a projector of the view's name is made from the
     * rest. */
    const char *projector;
    const bsk_intake *intake;
    /* These run on a blocking pool. They return bytes of the event's, or of `scratch`. */
    bsk_bytes (*key)(const bsk_event *event, char scratch[1024]);   /* default: its key */
    bsk_bytes (*value)(const bsk_event *event, char scratch[1024]); /* default: payload */
    int64_t (*amount)(const bsk_event *event);                      /* a sum needs this */
    /* As a projector's. Only a view with the default key can be lazy. */
    uint32_t version;
    bool lazy;
} bsk_view;

#endif
