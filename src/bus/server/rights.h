/* Judging requests by the grant that they came with. The node where a client's link ends does it,
 * and other nodes take that one's word. */
#ifndef BSK_BUS_SERVER_RIGHTS_H
#define BSK_BUS_SERVER_RIGHTS_H

#include "actor/internal.h"
#include "bus/protocol/address.h"
#include "bus/protocol/messages.h"

/* BSK_EDENIED unless one of the right's patterns covers the whole of `subject`. */
bsk_err bsk_grant_check_for(const bsk_grant *grant, bsk_right right, bsk_bytes subject);

/* Judges the Open in hand, whose address is well formed, and names its sender in it. */
bsk_err bsk_admit_open(bsk_ctx *ctx, bsk_open_mail *open, bool clustered);

/* BSK_ENOTFOUND if the Open in hand would use a channel that the list of patterns leaves out. */
bsk_err bsk_check_declared(bsk_ctx *ctx, const char *declared, const bsk_open_mail *open,
                           const bsk_parsed_address *address);

#endif
