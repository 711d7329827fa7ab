/* An application: entities and projections under one name, hosted here or used from anywhere.
 *
 * Each call that waits has a twin for handlers, named bsk_request_…, which ends as bsk_request
 * does: in its result, which the actor must declare, or in a bsk_error. While the partition's owner
 * is changing, both keep trying until their timeout. */
#ifndef BUSKER_APP_H
#define BUSKER_APP_H

#include <busker/entity.h>
#include <busker/projector.h>
#include <busker/send.h>

typedef struct bsk_app bsk_app;

/* The lists and the structs in them are copied; the types, storages and `user` pointers are not. */
typedef struct {
    size_t size;
    const char *name; /* one part of an address, at most 64 bytes */
    const bsk_entity_type *const *entities;
    const bsk_view *const *views;
    const bsk_projector *const *projectors;
    const bsk_storage *const *storages;
    const bsk_converter *const *converters;
    uint32_t partitions;     /* fixed when first opened; default as stored, or 16; at most 1,024 */
    uint32_t snapshot_every; /* events; default 100, or BSK_UNBOUNDED for never */
    /* Change it when a state or an apply does: old snapshots are then ignored. */
    uint32_t snapshot_format;
    uint32_t max_loaded; /* entities in memory at once; default 100,000 */
    int64_t idle_ms;     /* before an entity is unloaded; default 15 min, or BSK_FOREVER */
    int64_t remember_ms; /* how long a command's id is remembered; default 24 h */
    void *user;          /* for bsk_decision_user; it is not used after bsk_app_close */
} bsk_schema;

/* Hosts an application on a bus from bsk_bus_open that has a store. Other nodes can use it if the
 * bus is served. Partition N's events can be read as stream:@NAME.N.
 * Owner: the caller, who closes it before the bus.
 * Blocks: on the store. */
BSK_API bsk_err bsk_app_open(bsk_bus *bus, const bsk_schema *schema, bsk_app **out);

/* Uses the application of that name through any bus. Nothing is checked until the first call.
 * Owner: the caller, who closes it before the bus. */
BSK_API bsk_err bsk_app_connect(bsk_bus *bus, const char *name, bsk_app **out);

/* A host first answers the commands that it has taken. Other calls in progress end in BSK_ECLOSED.
 * Blocks: a host, until its projectors have returned. Not for handlers, if it is one. */
BSK_API void bsk_app_close(bsk_app *app);

/* A place in a partition's log: every event below `offset`. */
typedef struct {
    uint32_t partition;
    uint64_t offset;
} bsk_position;

/* Commands. */

typedef struct {
    size_t size;
    /* At most 255 bytes. A command whose id the entity has applied within the schema's remember_ms
     * is not applied again, and gets the first one's version. With an id, a command is also sent
     * again after a broken link. A refusal is not remembered. */
    const char *id;
    bool has_base;
    uint64_t base; /* the version that it was made against */
} bsk_command_options;

typedef struct {
    bsk_err refusal; /* BSK_OK if it was applied, now or before */
    bool duplicate;
    uint64_t version;      /* of the entity, after it or at the refusal */
    bsk_position position; /* a projection that has reached this shows the command */
    char text[BSK_TEXT_MAX];
} bsk_receipt;
BSK_API const bsk_type bsk_receipt_bsk_type;

/* Sends a command to an entity, whose id is 1 to 255 bytes of UTF-8, and returns its refusal. With
 * BSK_OK its events are synced. After BSK_ETIMEOUT or BSK_EUNKNOWN it may have been applied, or yet
 * be; after any other failure it was not. `out` may be NULL.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_command(bsk_app *app, const char *type, const char *id, bsk_msg command,
                            const bsk_command_options *options, int64_t timeout_ms,
                            bsk_receipt *out);
BSK_API bsk_err bsk_request_command(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                                    bsk_msg command, const bsk_command_options *options,
                                    int64_t timeout_ms, uint64_t tag);

/* Removes an entity's events, snapshots, command ids, timers and dead letters, and what projectors
 * have made of them. From then on its commands and reads give BSK_ENOTFOUND, as does this call if
 * there never was such an entity. It begins once every async projector has passed the entity's last
 * event. BSK_EUNREACHABLE says what it is still waiting for; once begun it goes on by itself, and
 * the call can be repeated. Through a link with rights it needs `admin`.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_erase_entity(bsk_app *app, const char *type, const char *id,
                                 int64_t timeout_ms);

/* Reading entities. */

/* By default, now. With both, the earlier. */
typedef struct {
    size_t size;
    bool has_version;
    uint64_t version; /* BSK_ENOTFOUND if the entity has yet to reach it */
    int64_t time_ns;  /* since 1970, UTC */
} bsk_as_of;

/* An entity with no events has version 0 and a zeroed state.
 * Later versions may add fields at the end. */
typedef struct {
    bsk_msg state;
    uint64_t version;
    int64_t time_ns; /* of its last event */
} bsk_entity_state;
BSK_API const bsk_type bsk_entity_state_bsk_type;

/* Reads the state, which must have the type `state`. It never changes.
 * Owner: the caller, until bsk_release.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_read_entity(bsk_app *app, const char *type, const char *id,
                                const bsk_type *state, const bsk_as_of *as_of, int64_t timeout_ms,
                                bsk_entity_state **out);
BSK_API bsk_err bsk_request_entity(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                                   const bsk_type *state, const bsk_as_of *as_of,
                                   int64_t timeout_ms, uint64_t tag);

typedef struct {
    size_t size;
    uint64_t after;  /* a version */
    uint32_t limit;  /* default 1,000; a page also ends at about 1 MiB */
    int64_t wait_ms; /* if there are none yet, for one to come; it may give up sooner */
    const bsk_type *const *types; /* BSK_TYPES(…) to decode; they are not converted */
} bsk_history_options;

/* A page of an entity's events, oldest first. Later versions may add fields at the end. */
typedef struct {
    const bsk_event *const *events;
    size_t count;
    uint64_t version; /* of the entity: there are more if the last event's is less */
    void *block_;
} bsk_history;
BSK_API const bsk_type bsk_history_bsk_type;

/* Owner: the caller, until bsk_release.
 * Blocks: up to timeout_ms, which should exceed wait_ms. */
BSK_API bsk_err bsk_read_history(bsk_app *app, const char *type, const char *id,
                                 const bsk_history_options *options, int64_t timeout_ms,
                                 bsk_history **out);
BSK_API bsk_err bsk_request_history(bsk_ctx *ctx, bsk_app *app, const char *type, const char *id,
                                    const bsk_history_options *options, int64_t timeout_ms,
                                    uint64_t tag);

/* For a program that lacks the application's message types, such as a tool or a binding. A history
 * needs no such call, as each event has its `type` and `payload`. */

/* A protobuf message's full name or a codec's name, and the message as that encodes it. */
typedef struct {
    const char *type;
    bsk_bytes payload;
} bsk_encoded;

/* As bsk_command. BSK_EBADMSG if the entity takes no such command, or cannot decode it. */
BSK_API bsk_err bsk_command_encoded(bsk_app *app, const char *type, const char *id,
                                    bsk_encoded command, const bsk_command_options *options,
                                    int64_t timeout_ms, bsk_receipt *out);

/* Later versions may add fields at the end. */
typedef struct {
    bsk_encoded state;
    uint64_t version;
    int64_t time_ns;
    void *block_;
} bsk_encoded_state;

/* As bsk_read_entity, for a state of any type that can cross between nodes.
 * Owner: the caller, until bsk_release. */
BSK_API bsk_err bsk_read_entity_encoded(bsk_app *app, const char *type, const char *id,
                                        const bsk_as_of *as_of, int64_t timeout_ms,
                                        bsk_encoded_state **out);

/* Reading views. */

/* By default, the first page of all rows, merged over the partitions. */
typedef struct {
    size_t size;
    bsk_bytes key;      /* if its data is not NULL, this row alone */
    bsk_bytes from, to; /* keys from `from` and, if `to` is not empty, below `to` */
    uint32_t limit;     /* default 1,000; a page also ends at about 1 MiB */
    bool has_partition;
    uint32_t partition;
    const bsk_position *after; /* first waits until the view's projector has reached this */
} bsk_query;

typedef struct {
    bsk_bytes key, value;
    int64_t number;  /* the value of a count or a sum */
    int64_t time_ns; /* of the last event that changed it */
} bsk_view_row;

/* In the order of memcmp. Later versions may add fields at the end. */
typedef struct {
    const bsk_view_row *rows;
    size_t count;
    bsk_bytes next; /* `from` for the next page; empty if there is none */
    void *block_;
} bsk_view_rows;
BSK_API const bsk_type bsk_view_rows_bsk_type;

/* To watch a view, consume topic:@APP.VIEW; see docs/guide/projections.md.
 * Owner: the caller, until bsk_release.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_read_view(bsk_app *app, const char *view, const bsk_query *query,
                              int64_t timeout_ms, bsk_view_rows **out);
BSK_API bsk_err bsk_request_view(bsk_ctx *ctx, bsk_app *app, const char *view,
                                 const bsk_query *query, int64_t timeout_ms, uint64_t tag);

/* Looking after async projections. Each of these blocks up to timeout_ms. */

typedef struct {
    size_t size;
    uint32_t partitions; /* that the projector has: 1 over a plain stream */
    uint64_t offset;     /* every event below it is applied and stored */
    uint64_t lag;        /* events from there to the end */
    uint64_t skipped;    /* on an operator's order, ever */
    bool rebuilding;     /* the rows that it writes have yet to be the only ones in use */
    bsk_err error;       /* of the latest attempt, if it is stuck */
    uint64_t error_offset;
    uint32_t attempts;
    char error_text[BSK_TEXT_MAX];
    uint64_t dead_letters; /* see dead_intents.h; the count stops at 10,000 */
} bsk_projection_status;

/* Fills `out`, whose size the caller has set. */
BSK_API bsk_err bsk_projection_get_status(bsk_app *app, const char *projector, uint32_t partition,
                                          int64_t timeout_ms, bsk_projection_status *out);

/* Later versions may add fields at the end. */
typedef struct {
    const char *app, *name;
    uint32_t partition;
    bool answered; /* if not, the status has only `partitions`, and an error that says why */
    const bsk_projection_status *status;
} bsk_projection_info;

/* Visits each partition of each async projector; `visit` borrows the info. With `app` NULL it goes
 * through every application that some node hosts; one that is named and not hosted gives
 * BSK_ENOTFOUND. Through a link with rights this needs `admin`, as the calls around it do. */
BSK_API bsk_err bsk_list_projections(bsk_bus *bus, const char *app, int64_t timeout_ms,
                                     void (*visit)(void *user,
                                                   const bsk_projection_info *projection),
                                     void *user);

/* Goes on past the event at `offset`, and returns once that order is recorded. BSK_EINVAL unless
 * that is the event on which it is stuck. */
BSK_API bsk_err bsk_projection_skip(bsk_app *app, const char *projector, uint32_t partition,
                                    uint64_t offset, int64_t timeout_ms);

/* Builds the projector's rows again beside those in use, and then replaces them in one step. It
 * repeats no external intent or command. Returns once the orders are stored. */
BSK_API bsk_err bsk_projection_rebuild(bsk_app *app, const char *projector, int64_t timeout_ms);

#endif
