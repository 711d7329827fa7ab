/* The engine keeps settings and prepared statements in its sessions, so it cannot work through a
 * pooler that hands one session to several clients in turn. */
#ifndef BSK_POSTGRES_POOLER_H
#define BSK_POSTGRES_POOLER_H

#include "store/postgres/connection.h"

/* Gives BSK_EPROTOCOL for such a pooler. Changes nothing in any session, since other programs may
 * be sharing them. */
bsk_err bsk_pg_check_pooler(bsk_pg *connection);

#endif
