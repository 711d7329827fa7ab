#include "support/check.h"
#include "support/conformance.h"
#include "support/postgres_server.h"

static postgres_server server;

static void *make_place(void) {
    return &server;
}

static bsk_err open_store(void *place, bsk_store **out) {
    (void)place;
    return bsk_postgres_open(server.url, NULL, out);
}

static void destroy_place(void *place) {
    postgres_sql(place, "set client_min_messages = warning; drop schema busker cascade");
}

int main(void) {
    postgres_create(&server);
    int failed = run_conformance(&(store_engine){make_place, open_store, destroy_place, NULL});
    postgres_destroy(&server);
    return failed;
}
