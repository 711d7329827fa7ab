/* Spaces: small databases of Things with properties. docs/guide/spaces.md explains them.
 *
 * A Space is an entity of the application "spaces", so app.h tells what timeouts, receipts and the
 * twins for handlers mean. The name of a Space, a Thing or a property is 1 to 255 bytes of UTF-8
 * with no control characters. A value is any bytes. */
#ifndef BUSKER_SPACE_H
#define BUSKER_SPACE_H

#include <busker/app.h>

typedef struct bsk_spaces bsk_spaces;

/* A whole Space at one version. It never changes, any threads may share it, and it may outlive its
 * runtime. What the calls that read it return lives as long as the snapshot does. */
typedef struct bsk_snapshot bsk_snapshot;
typedef struct bsk_thing bsk_thing;

typedef struct {
    size_t size;
    /* Of each Space, as bsk_snapshot_size counts; default 16 MiB. To be read from another node, a
     * Space must be 1 MiB less than the max_message_bytes of both runtimes. */
    uint64_t max_bytes;
    uint32_t partitions; /* these four are as in bsk_schema */
    uint32_t snapshot_every;
    uint32_t max_loaded;
    int64_t idle_ms;
} bsk_spaces_options;

/* Hosts Spaces on a bus from bsk_bus_open that has a store.
 * Owner: the caller, who closes it after its proxies and before the bus.
 * Blocks: on the store. */
BSK_API bsk_err bsk_spaces_open(bsk_bus *bus, const bsk_spaces_options *options, bsk_spaces **out);

/* Uses the Spaces of any bus, such as a broker's. Nothing is checked until the first call.
 * Owner: as for bsk_spaces_open. */
BSK_API bsk_err bsk_spaces_connect(bsk_bus *bus, bsk_spaces **out);

/* Blocks: as bsk_app_close does. */
BSK_API void bsk_spaces_close(bsk_spaces *spaces);

/* Editing. */

/* The numbers are stored, so they never change. */
typedef enum {
    BSK_CHANGE_PUT = 0,    /* sets a property, and creates its Thing if need be */
    BSK_CHANGE_REMOVE = 1, /* removes a property; its Thing stays, even with none left */
    BSK_CHANGE_DELETE = 2, /* deletes a Thing */
    BSK_CHANGE_CREATE = 3, /* creates a Thing with no properties, and only if it is absent */
} bsk_space_change_kind;

typedef struct {
    bsk_space_change_kind kind;
    bsk_bytes thing, name, value; /* empty where the kind has no use for one */
} bsk_space_change;

static inline bsk_space_change bsk_space_change_put(const char *thing, const char *name,
                                                    bsk_bytes value) {
    return BSK_LITERAL_(bsk_space_change, BSK_CHANGE_PUT, bsk_text(thing), bsk_text(name), value);
}

static inline bsk_space_change bsk_space_change_remove(const char *thing, const char *name) {
    return BSK_LITERAL_(bsk_space_change, BSK_CHANGE_REMOVE, bsk_text(thing), bsk_text(name),
                        {NULL, 0});
}

static inline bsk_space_change bsk_space_change_delete(const char *thing) {
    return BSK_LITERAL_(bsk_space_change, BSK_CHANGE_DELETE, bsk_text(thing), {NULL, 0}, {NULL, 0});
}

/* Put the new Thing's properties after this, in the same edit. */
static inline bsk_space_change bsk_space_change_create(const char *thing) {
    return BSK_LITERAL_(bsk_space_change, BSK_CHANGE_CREATE, bsk_text(thing), {NULL, 0}, {NULL, 0});
}

/* Makes all the changes, in order, as one new version of the Space, or makes none:
 *   BSK_ECONFLICT  one of their Things changed after the base; the receipt has that Thing's version
 *   BSK_ENOTFOUND  something to remove or delete is absent, or the Space has yet to reach the base
 *   BSK_EEXISTS    a Thing to create is there already
 *   BSK_ETOOBIG    the Space would grow past its limit
 * Otherwise it is as bsk_command. The twin ends in a bsk_receipt.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_space_edit(bsk_spaces *spaces, const char *space,
                               const bsk_space_change *changes, size_t count,
                               const bsk_command_options *options, int64_t timeout_ms,
                               bsk_receipt *out);
BSK_API bsk_err bsk_request_space_edit(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                       const bsk_space_change *changes, size_t count,
                                       const bsk_command_options *options, int64_t timeout_ms,
                                       uint64_t tag);

/* As bsk_space_edit, with the version of `seen`, a snapshot of that Space, as the base. So the edit
 * bounces if one of its Things is no longer as seen. `options` may give an id, but no base. */
BSK_API bsk_err bsk_space_edit_from(bsk_spaces *spaces, const char *space, const bsk_snapshot *seen,
                                    const bsk_space_change *changes, size_t count,
                                    const bsk_command_options *options, int64_t timeout_ms,
                                    bsk_receipt *out);
BSK_API bsk_err bsk_request_space_edit_from(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                            const bsk_snapshot *seen,
                                            const bsk_space_change *changes, size_t count,
                                            const bsk_command_options *options, int64_t timeout_ms,
                                            uint64_t tag);

/* Makes the Space hold just what `to` holds, by one edit of whatever differs at that moment. If
 * nothing does, there is no new version. With a base, any edit after that is BSK_ECONFLICT.
 * Otherwise it is as bsk_space_edit.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_space_revert(bsk_spaces *spaces, const char *space, const bsk_snapshot *to,
                                 const bsk_command_options *options, int64_t timeout_ms,
                                 bsk_receipt *out);
BSK_API bsk_err bsk_request_space_revert(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                         const bsk_snapshot *to, const bsk_command_options *options,
                                         int64_t timeout_ms, uint64_t tag);

/* Erasing. Through a link with rights, both need `admin`. Each blocks up to timeout_ms. */

/* Removes every version of the Space from the store, as bsk_erase_entity does. From then on its
 * edits and reads give BSK_ENOTFOUND, and its proxies forget their snapshots. */
BSK_API bsk_err bsk_space_erase(bsk_spaces *spaces, const char *space, int64_t timeout_ms);

/* Drops the history before a version, whose state can still be read, as can the edits after it.
 * Reads of what has gone give BSK_ENOTFOUND, as does this if the Space has yet to reach `before`.
 */
BSK_API bsk_err bsk_space_trim(bsk_spaces *spaces, const char *space, uint64_t before,
                               int64_t timeout_ms);

/* Reading. */

/* A Space that was never edited is empty, at version 0. `as_of` may be NULL, for now. The twin ends
 * in a bsk_entity_state, for bsk_snapshot_in.
 * Owner: the caller has one reference.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_read_space(bsk_spaces *spaces, const char *space, const bsk_as_of *as_of,
                               int64_t timeout_ms, const bsk_snapshot **out);
BSK_API bsk_err bsk_request_space(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                  const bsk_as_of *as_of, int64_t timeout_ms, uint64_t tag);

/* As bsk_read_space for now, but from the bus's proxy of the Space, so it may lack the latest
 * edits, even the caller's. It starts that proxy if need be, and keeps it for a minute. It waits
 * only while the proxy has yet to read the Space or is cut off, and at the timeout fails with that
 * status. Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_read_space_cached(bsk_spaces *spaces, const char *space, int64_t timeout_ms,
                                      const bsk_snapshot **out);
BSK_API bsk_err bsk_request_space_cached(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                         int64_t timeout_ms, uint64_t tag);

/* NULL if the entity is not a Space.
 * Owner: `state`; take a reference to keep it. */
BSK_API const bsk_snapshot *bsk_snapshot_in(const bsk_entity_state *state);

BSK_API const bsk_snapshot *bsk_snapshot_ref(const bsk_snapshot *snapshot);
BSK_API void bsk_snapshot_unref(const bsk_snapshot *snapshot);

BSK_API uint64_t bsk_snapshot_version(const bsk_snapshot *snapshot);

/* Of its last edit, since 1970, UTC; 0 if there was none. */
BSK_API int64_t bsk_snapshot_time_ns(const bsk_snapshot *snapshot);

/* The bytes of its names and values, and 32 more for each Thing and each property. */
BSK_API uint64_t bsk_snapshot_size(const bsk_snapshot *snapshot);

/* Things, and a Thing's properties, are numbered from 0 in the order of strcmp on their names.
 * A look-up takes logarithmic time, and gives NULL or false if there is no such one. */
BSK_API size_t bsk_snapshot_count(const bsk_snapshot *snapshot);
BSK_API const bsk_thing *bsk_snapshot_at(const bsk_snapshot *snapshot, size_t index);
BSK_API const bsk_thing *bsk_snapshot_find(const bsk_snapshot *snapshot, const char *thing);

/* These take NULL as a Thing with no name, no properties and version 0. A value is followed by a
 * NUL that its size does not count. After false, what the caller passed is left as it was. */
BSK_API const char *bsk_thing_name(const bsk_thing *thing);
BSK_API size_t bsk_thing_count(const bsk_thing *thing);
BSK_API bool bsk_thing_at(const bsk_thing *thing, size_t index, const char **name,
                          bsk_bytes *value);
BSK_API bool bsk_thing_get(const bsk_thing *thing, const char *name, bsk_bytes *value);

/* The version of the Space at which it last changed. */
BSK_API uint64_t bsk_thing_version(const bsk_thing *thing);

/* A page of a Space's edits, one event each, as bsk_read_history gives. The twin ends in a
 * bsk_history.
 * Owner: the caller, until bsk_release.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_read_space_history(bsk_spaces *spaces, const char *space,
                                       const bsk_history_options *options, int64_t timeout_ms,
                                       bsk_history **out);
BSK_API bsk_err bsk_request_space_history(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                          const bsk_history_options *options, int64_t timeout_ms,
                                          uint64_t tag);

/* Steps through the changes in the payload of such an event, which they point into:
 *     for (size_t cursor = 0; bsk_next_change(event->payload, &cursor, &change);) */
BSK_API bool bsk_next_change(bsk_bytes payload, size_t *cursor, bsk_space_change *out);

/* Proxies. */

/* Keeps a snapshot of one Space current, so that reading it costs nothing and never waits. All the
 * handles of one Space on one bus share the snapshot and the traffic; each has its own news. */
typedef struct bsk_proxy bsk_proxy;

typedef struct {
    size_t size;
    int64_t silence_ms; /* with no answer for this long it is cut off; default 3 s */
} bsk_proxy_options;

/* Waits for a snapshot that shows every edit made so far, unless that is denied, damaged, too big
 * or erased. With a timeout of 0 it returns at once and reads meanwhile.
 * Owner: the caller, who closes it before `spaces`.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_proxy_open(bsk_spaces *spaces, const char *space,
                               const bsk_proxy_options *options, int64_t timeout_ms,
                               bsk_proxy **out);

/* Edits in progress may end in BSK_EUNKNOWN.
 * Threads: no other may be using the proxy. If it is attached, only its actor may close it. */
BSK_API void bsk_proxy_close(bsk_proxy *proxy);

/* Never older than one that it gave before. But until the Space is first read, and once it is
 * erased, it is empty, at version 0.
 * Owner: the caller has one reference. */
BSK_API const bsk_snapshot *bsk_proxy_snapshot(bsk_proxy *proxy);

/* BSK_OK while it is in touch with the Space. Otherwise why it is not: it is cut off, or has yet to
 * read the first snapshot, or with BSK_ENOTFOUND the Space was erased. It keeps trying. */
BSK_API bsk_err bsk_proxy_status(bsk_proxy *proxy);

/* As bsk_space_edit, but it ends only once the proxy's snapshot shows the edit or, after a bounce
 * or BSK_EEXISTS, the change that caused it. Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_proxy_edit(bsk_proxy *proxy, const bsk_space_change *changes, size_t count,
                               const bsk_command_options *options, int64_t timeout_ms,
                               bsk_receipt *out);
BSK_API bsk_err bsk_request_proxy_edit(bsk_ctx *ctx, bsk_proxy *proxy,
                                       const bsk_space_change *changes, size_t count,
                                       const bsk_command_options *options, int64_t timeout_ms,
                                       uint64_t tag);

/* The same, with a base as for bsk_space_edit_from. */
BSK_API bsk_err bsk_proxy_edit_from(bsk_proxy *proxy, const bsk_snapshot *seen,
                                    const bsk_space_change *changes, size_t count,
                                    const bsk_command_options *options, int64_t timeout_ms,
                                    bsk_receipt *out);
BSK_API bsk_err bsk_request_proxy_edit_from(bsk_ctx *ctx, bsk_proxy *proxy,
                                            const bsk_snapshot *seen,
                                            const bsk_space_change *changes, size_t count,
                                            const bsk_command_options *options, int64_t timeout_ms,
                                            uint64_t tag);

/* News is that the snapshot or the status has changed; the first snapshot is news too. Changes
 * merge until the news is taken, in one of these three ways. */

/* Takes the news, or gives BSK_ETIMEOUT.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_proxy_wait(bsk_proxy *proxy, int64_t timeout_ms);

/* A descriptor that is readable while there is news for bsk_proxy_wait. Only poll it.
 * Owner: the proxy. */
BSK_API bsk_err bsk_proxy_fd(bsk_proxy *proxy, int *out);

typedef struct {
    bsk_proxy *proxy;
} bsk_proxy_news;
BSK_API const bsk_type bsk_proxy_news_bsk_type;

/* The calling actor gets bsk_proxy_news, however full its mailbox is.
 * Owner: from now on the actor. The proxy closes when that stops or restarts. */
BSK_API bsk_err bsk_proxy_attach(bsk_proxy *proxy, bsk_ctx *ctx);

#endif
