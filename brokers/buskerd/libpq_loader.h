/* Loads libpq only when it is needed. With the TLS and LDAP libraries behind it, it would take a
 * quarter of the memory of an idle broker that never uses it. */
#ifndef BUSKERD_LIBPQ_LOADER_H
#define BUSKERD_LIBPQ_LOADER_H

#include <busker/postgres.h>

/* As bsk_postgres_open, which must not be called directly. Main thread only. */
bsk_err open_postgres(const char *url, const bsk_postgres_options *options, bsk_store **out);

#endif
