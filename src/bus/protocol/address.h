/* Addresses, and the patterns of topics. */
#ifndef BSK_BUS_PROTOCOL_ADDRESS_H
#define BSK_BUS_PROTOCOL_ADDRESS_H

#include "base/text.h"
#include <busker/bus.h>

enum { BSK_ADDRESS_MAX = BSK_NAME_MAX };

typedef struct {
    bsk_channel_kind kind;
    bsk_bytes name; /* what follows the colon */
    bool pattern;
} bsk_parsed_address;

bsk_err bsk_address_parse(bsk_bytes text, bool allow_pattern, bsk_parsed_address *out);

/* BSK_EINVAL unless the name can be one part of an address. */
bsk_err bsk_check_part(const char *what, bsk_bytes name);

enum { BSK_DEAD_ADDRESS_SIZE = 2 * (BSK_ADDRESS_MAX + 1) + sizeof ".dead." };
void bsk_dead_letter_address(bsk_bytes stream, bsk_bytes group,
                             char out[static BSK_DEAD_ADDRESS_SIZE]);

/* Such a name belongs to an application: a partition's log, or a view's changes. */
static inline bool bsk_is_reserved(bsk_bytes name) {
    return name.size && *(const char *)name.data == '@';
}

/* Both are names with no kind before them. If the second is a pattern too, all that it matches must
 * match. No wildcard matches the first part of a reserved name. */
bool bsk_pattern_matches(bsk_bytes pattern, bsk_bytes name);

/* For a pattern of keys or types, in which a part may be empty or hold spaces. */
bsk_err bsk_check_wildcards(bsk_bytes pattern);

/* If the text `is_pattern` too, its `>` stands for more than one `*` can match. */
bool bsk_wildcards_match(bsk_bytes pattern, bsk_bytes text, bool is_pattern);

/* A list is patterns with white space between: addresses of any kind, or else bare names. */
bsk_err bsk_patterns_check(const char *list, bool addresses);
bool bsk_patterns_cover(const char *list, bool addresses, bsk_bytes subject);

/* Takes the next pattern off the front of a list. It is empty after the last. */
bsk_bytes bsk_next_pattern(const char **list);

#endif
