/* Addresses, and the patterns of topics. */
#ifndef BSK_BUS_ADDRESS_H
#define BSK_BUS_ADDRESS_H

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

/* Both are names that have been parsed. */
bool bsk_pattern_matches(bsk_bytes pattern, bsk_bytes name);

#endif
