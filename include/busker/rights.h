/* Rights: what the holder of each key may do on this node. docs/operating/security.md has the
 * rules.
 * Threads: one at a time for each bsk_rights. */
#ifndef BUSKER_RIGHTS_H
#define BUSKER_RIGHTS_H

#include <busker/bytes.h>
#include <busker/key.h>

typedef struct bsk_rights bsk_rights;

/* Each list is patterns with spaces between, in which `*` is any one part and a last `>` is the
 * rest: "topic:plant.> stream:readings". NULL allows nothing. `$name` in a pattern stands for
 * `name`. For that, and for own_keys, the name must be one part of an address, with no dot, space,
 * `*` or `>`; it may not begin with `@`, or be `dead`. */
typedef struct {
    size_t size;
    const char *name; /* the sender that deliveries show; at most 63 bytes, and may be NULL */
    const bsk_curve_key *keys;
    size_t key_count;
    const char *publish; /* addresses; a call is a publish */
    const char *consume; /* addresses; a consumer's whole pattern must lie within one */
    const char *spaces;  /* names of Spaces, to read and edit */
    const char *apps;    /* names of applications, for their commands and reads */
    bool actors;         /* mail, watch, spawn and stop actors, and use the directory */
    bool admin;          /* all of admin.h, retention, and looking after projections */
    bool everything;     /* all these, and to pass on others' requests as a cluster's node does */
    /* Streams in which a message's key must be `name`, or begin with that and a dot. It narrows
     * `publish`, and allows nothing by itself. */
    const char *own_keys;
    /* As `spaces` and `apps`, but only to read and watch: they allow no edit and no command. */
    const char *read_spaces;
    const char *read_apps;
} bsk_access;

/* Owner: the caller, until bsk_rights_free. The network copies what it is given. */
BSK_API bsk_err bsk_rights_new(bsk_rights **out);
BSK_API void bsk_rights_free(bsk_rights *rights);

/* Admits these keys with this access. BSK_EINVAL names a malformed pattern, and BSK_EEXISTS a key
 * that has other access already. After a failure, some of the keys may have been added. */
BSK_API bsk_err bsk_rights_add(bsk_rights *rights, const bsk_access *access);

/* The rest is for a program that uses the bus on behalf of the keys' holders, as a gateway does. */

/* The name in the key's access, which may be empty, or NULL if the key is not admitted.
 * Owner: the rights. */
BSK_API const char *bsk_rights_name(bsk_rights *rights, const bsk_curve_key *key);

/* BSK_EDENIED, naming the right, unless the key's holder could do this over a link of its own.
 * `message_key` may be empty. */
BSK_API bsk_err bsk_rights_check_publish(bsk_rights *rights, const bsk_curve_key *key,
                                         const char *address, bsk_bytes message_key);
BSK_API bsk_err bsk_rights_check_consume(bsk_rights *rights, const bsk_curve_key *key,
                                         const char *address);

#endif
