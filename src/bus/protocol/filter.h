/* Which of a stream's messages a consumer wants. A NULL filter passes them all. */
#ifndef BSK_BUS_PROTOCOL_FILTER_H
#define BSK_BUS_PROTOCOL_FILTER_H

#include "base/proto.h"
#include "busker/v1/bus.pb-c.h"

enum { BSK_FILTER_PATTERNS_MAX = 64 }; /* in each list */

typedef Busker__V1__Filter bsk_filter;

bsk_err bsk_filter_check(const bsk_filter *filter);

/* Checks the filter, and makes a shared copy; NULL if it has no patterns.
 * Owner: the caller, until bsk_release. */
bsk_err bsk_filter_copy(const bsk_allocator *mem, const bsk_filter *filter, bsk_filter **out);

/* Takes only meta that has been checked. */
bool bsk_filter_passes(const bsk_filter *filter, bsk_bytes meta);

/* BSK_EINVAL, describing the group's filter, unless the two have the same patterns in any order. */
bsk_err bsk_filter_check_same(const bsk_filter *groups, const bsk_filter *given);

#endif
