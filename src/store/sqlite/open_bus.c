/* This is here so that libbusker need not link SQLite. */
#include <busker/client.h>
#include <busker/sqlite.h>

bsk_err bsk_sqlite_open_bus(const char *directory, const bsk_bus_options *options, bsk_bus **out) {
    *out = NULL;
    bsk_store *store;
    bsk_err err = bsk_sqlite_open(directory, NULL, &store);
    return err ? err : bsk_embed(store, options, out);
}
