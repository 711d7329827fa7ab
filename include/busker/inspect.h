/* Seeing into a runtime: its actors, and the mail that none of them got. */
#ifndef BUSKER_INSPECT_H
#define BUSKER_INSPECT_H

#include <busker/message.h>
#include <busker/runtime.h>

/* Later versions may add fields at the end. */
typedef struct {
    bsk_pid pid;
    bsk_pid parent;
    const char *type;
    const char *name; /* NULL if it has none */
    uint32_t queued;  /* messages that wait in its mailbox, those from other nodes included */
} bsk_actor_info;

/* Calls visit for each actor, the library's own included, in no set order. Actors that start or
 * end meanwhile may be missed. The info is valid during the visit, which may call the library. */
BSK_API void bsk_list_actors(bsk_ctx *from, void (*visit)(void *user, const bsk_actor_info *actor),
                             void *user);
#define bsk_list_actors(from, ...) bsk_list_actors(BSK_CTX_(from), __VA_ARGS__)

/* A message that send accepted and no handler got. */
typedef struct {
    bsk_pid from;
    bsk_pid to;
    /* BSK_ENOACTOR, BSK_EBADMSG or BSK_EUNREACHABLE; BSK_ECLOSED if it was queued when its actor
     * ended; BSK_ETIMEOUT for a late reply; BSK_EFULL for an error that found no room. */
    bsk_err reason;
    char type[64];
    bsk_msg msg;     /* BSK_NO_MSG if it existed only in encoded form */
    int64_t time_ns; /* since 1970 */
} bsk_dead_letter;
BSK_API const bsk_type bsk_dead_letter_bsk_type;

/* The calling actor gets a bsk_dead_letter for each one in this runtime, as its mailbox has room,
 * until it unsubscribes, stops or restarts. */
BSK_API bsk_err bsk_subscribe_dead_letters(bsk_ctx *ctx);
BSK_API void bsk_unsubscribe_dead_letters(bsk_ctx *ctx);

/* Calls visit for each of the latest `dead_letters_kept`, oldest first, also after bsk_stop_all.
 * `msg` is kept only if it takes at most 512 bytes and its type has no clone or drop. The dead
 * letter is valid during the visit, which may call the library. */
BSK_API void bsk_list_dead_letters(bsk_ctx *from,
                                   void (*visit)(void *user, const bsk_dead_letter *dead),
                                   void *user);
#define bsk_list_dead_letters(from, ...) bsk_list_dead_letters(BSK_CTX_(from), __VA_ARGS__)

/* Set the functions for what you want to see. Each borrows its argument. */
typedef struct {
    size_t size;
    void *user;
    void (*actor)(void *user, const bsk_actor_info *actor);       /* the first 10,000 */
    void (*dead_letter)(void *user, const bsk_dead_letter *dead); /* with no `msg` */
} bsk_inspect_options;

/* Both lists, of any node. It needs no bus there. A key with rights needs `admin`.
 * Blocks: up to timeout_ms. */
BSK_API bsk_err bsk_inspect_node(bsk_ctx *from, bsk_node node, const bsk_inspect_options *options,
                                 int64_t timeout_ms);
#define bsk_inspect_node(from, ...) bsk_inspect_node(BSK_CTX_(from), __VA_ARGS__)

typedef struct {
    size_t size;
    uint64_t dead_letters;
    uint64_t dead_letters_missed; /* copies that a subscriber had no room for, or never handled */
} bsk_runtime_stats;

/* Fills `out`, whose size the caller has set. */
BSK_API bsk_err bsk_runtime_get_stats(bsk_ctx *from, bsk_runtime_stats *out);
#define bsk_runtime_get_stats(from, ...) bsk_runtime_get_stats(BSK_CTX_(from), __VA_ARGS__)

#endif
