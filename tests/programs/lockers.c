/* usage: lockers URL STORE [YEARS]
 * Hosts an application with what format 2 added: timers, a lazy view and dead letters. Its clock is
 * YEARS ahead. tests/data/format-2 holds one of its stores, so keep its schema.
 *
 * The command `rent` is one byte. It makes the locker's state that byte, until a timer makes it '-'
 * in the year 2100. A '*' gives 300 events, for a long history. The storage "post" refuses every
 * intent. */
#include <busker/busker.h>
#include <busker/postgres.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static const int64_t second_ns = 1000000000, year_s = 31556952, year_2100_s = 4102444800;

typedef struct {
    char tenant;
} rent, rented, tenancy;
BSK_FLAT_MESSAGE(rent);
BSK_FLAT_MESSAGE(rented);
BSK_FLAT_MESSAGE(tenancy);

static bsk_err decide(bsk_decision *out, const tenancy *state, const rent *command) {
    (void)state;
    bsk_err err = BSK_OK;
    for (int left = command->tenant == '*' ? 300 : 1; !err && left; left--)
        err = bsk_emit_event(out, BSK_MSG(rented, command));
    if (err || command->tenant == '-') return err;
    return bsk_set_timer_at(out, "end", year_2100_s * second_ns, BSK_MSG(rent, &(rent){'-'}));
}

static bsk_err apply(const bsk_event *event, tenancy *state, const rented *msg) {
    (void)event;
    *state = *msg;
    return BSK_OK;
}
BSK_ENTITY(locker, tenancy, (rent, decide), (rented, apply));

static bsk_err write_to_z(void *user, const bsk_event *event, bsk_storages *state,
                          bsk_intents *intents) {
    (void)user, (void)state;
    const rented *msg = BSK_AS(rented, event->msg);
    if (!msg || msg->tenant != 'z') return BSK_OK;
    return bsk_intend(intents, BSK_PUT, "post", event->key, bsk_text("welcome"));
}

static bsk_err refuse(const bsk_storage *self, const bsk_intent *intent) {
    (void)self, (void)intent;
    return bsk_storage_refuse(bsk_fail(BSK_EFAILED, "no such address"));
}

static const bsk_storage post = {sizeof post, "post", .apply = refuse};
static const bsk_projector letters = {sizeof letters, "letters", write_to_z, .by_entity = false};
static const bsk_view uses = {sizeof uses, "uses", BSK_COUNT, .lazy = true};
static const bsk_schema lockers = {
    sizeof lockers,
    "lockers",
    BSK_ENTITIES(locker),
    BSK_LIST(bsk_view, &uses),
    BSK_LIST(bsk_projector, &letters),
    BSK_LIST(bsk_storage, &post),
    .partitions = 2,
    .snapshot_every = 2,
    .idle_ms = 20,
};

static int64_t wall_ns(void *years) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (now.tv_sec + *(const int64_t *)years * year_s) * second_ns + now.tv_nsec;
}

static bsk_err host(const char *url, const char *place, int64_t years) {
    bsk_runtime *rt;
    bsk_store *store;
    bsk_net *net;
    bsk_bus *bus;
    bsk_app *app;
    bsk_clock clock = {.wall_ns = wall_ns, .user = &years};
    bsk_err err = bsk_start(BSK_OPTIONS(bsk_runtime_options, .clock = clock), &rt);
    if (!err)
        err = strstr(place, "://") ? bsk_postgres_open(place, NULL, &store)
                                   : bsk_sqlite_open(place, NULL, &store);
    if (!err)
        err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &lockers, &app);
    if (!err) err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = url), &net);
    if (err) return err;
    printf("ready on %s\n", bsk_net_url(net));
    fflush(stdout);
    for (;;) pause();
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    host(argv[1], argv[2], argc > 3 ? strtol(argv[3], NULL, 10) : 0);
    fprintf(stderr, "%s\n", bsk_detail());
    _Exit(1);
}
