/* Checks a request against the permissions of the connection that it came by. The node where a
 * client's link ends does this, and the other nodes trust that node. */
#ifndef BSK_BUS_SERVER_RIGHTS_H
#define BSK_BUS_SERVER_RIGHTS_H

#include "actor/internal.h"
#include "bus/protocol/address.h"
#include "bus/protocol/messages.h"

/* The one application whose rights are granted for each entity, as rights to spaces. */
#define BSK_SPACES_APP "spaces"

/* BSK_EDENIED unless one of the right's patterns covers the whole of `subject`. */
bsk_err bsk_grant_check_for(const bsk_grant *grant, bsk_right right, bsk_bytes subject);

/* The same for BSK_RIGHT_SPACES or BSK_RIGHT_APPS, where its read-only form is enough. */
bsk_err bsk_grant_check_reader(const bsk_grant *grant, bsk_right right, bsk_bytes subject);

/* BSK_EDENIED unless a sender with `own_keys` may give a message that key. */
bsk_err bsk_check_own_key(const char *sender, bsk_bytes key);

/* Checks the rights of the current Open, whose address is well formed, and sets its `sender`.
 * Only a producer in this process may choose that. */
bsk_err bsk_admit_open(bsk_ctx *ctx, bsk_open_mail *open, bool clustered);

/* BSK_ENOTFOUND if the current Open would use a channel that the list of patterns leaves out. */
bsk_err bsk_check_declared(bsk_ctx *ctx, const char *declared, const bsk_open_mail *open,
                           const bsk_parsed_address *address);

#endif
