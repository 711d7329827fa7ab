/* usage: bank_node DATABASE_URL PARTITIONS PAYMENTS [ERROR]
 * A program that embeds the library and joins a cluster. It says `ready`, and at the end of its
 * input pays a cent into each of PAYMENTS accounts. Then it prints the count of all payments, by a
 * sync view and by an async one, whenever that changes, until SIGTERM. With ERROR it
 * also has a projector that always fails with that text. */
#include <busker/busker.h>
#include <busker/postgres.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { PATIENCE_MS = 60000, LOOK_NS = 20000000 };

typedef struct {
    int64_t cents;
} money;
BSK_FLAT_MESSAGE(money);
typedef money paid;
BSK_FLAT_MESSAGE(paid);

static bsk_err decide(bsk_decision *out, const money *state, const money *payment) {
    (void)state;
    return bsk_emit_event(out, BSK_MSG(paid, payment));
}

static bsk_err apply(const bsk_event *event, money *state, const paid *msg) {
    (void)event;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, money, (money, decide), (paid, apply));

static bsk_bytes one_key(const bsk_event *event, char scratch[static 1024]) {
    (void)event;
    return (bsk_bytes){scratch, (size_t)snprintf(scratch, 1024, "all")};
}

static bsk_err always_fail(void *error, const bsk_event *event, bsk_storages *state,
                           bsk_intents *intents) {
    (void)event, (void)state, (void)intents;
    return bsk_fail(BSK_EFAILED, "%s", (const char *)error);
}

static bsk_err open_bank(bsk_bus *bus, uint32_t partitions, char *error, bsk_app **out) {
    const bsk_projector failing = {sizeof failing, "failing", always_fail, .user = error};
    const bsk_view at_once = {sizeof at_once, "at_once", BSK_COUNT, .key = one_key,
                              .intake = BSK_OPTIONS(bsk_intake, .sync = true)},
                   later = {sizeof later, "later", BSK_COUNT, .key = one_key};
    return bsk_app_open(bus,
                        BSK_OPTIONS(bsk_schema, "bank", BSK_ENTITIES(account),
                                    .views = BSK_LIST(bsk_view, &at_once, &later),
                                    .projectors = error ? BSK_LIST(bsk_projector, &failing) : NULL,
                                    .partitions = partitions),
                        out);
}

static bsk_err pay(bsk_app *app, long payments) {
    bsk_err err = BSK_OK;
    for (long i = 0; !err && i < payments; i++) {
        char id[24];
        snprintf(id, sizeof id, "%ld", i);
        err = bsk_command(app, "account", id, BSK_MSG(money, &(money){1}), NULL, PATIENCE_MS, NULL);
    }
    return err;
}

static bsk_err count_in(bsk_app *app, const char *view, int64_t *out) {
    bsk_view_rows *found;
    bsk_err err = bsk_read_view(app, view, NULL, PATIENCE_MS, &found);
    if (err) return err;
    *out = found->count ? found->rows[0].number : 0;
    bsk_release(found);
    return BSK_OK;
}

static bsk_err do_business(bsk_app *app, long payments, const sigset_t *stop) {
    puts("ready");
    while (getchar() != EOF) continue;
    bsk_err err = pay(app, payments);
    for (int64_t shown = -1, at_once, later;
         !err && sigtimedwait(stop, NULL, &(struct timespec){.tv_nsec = LOOK_NS}) < 0;) {
        if ((err = count_in(app, "at_once", &at_once)) || (err = count_in(app, "later", &later)))
            break;
        if (at_once + later != shown) printf("%" PRId64 " %" PRId64 "\n", at_once, later);
        shown = at_once + later;
    }
    return err;
}

int main(int argc, char **argv) {
    if (argc != 4 && argc != 5) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    sigset_t stop;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &stop, NULL);
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_net *net = NULL;
    bsk_cluster *cluster = NULL;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_err err = bsk_postgres_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err)
        err = bsk_net_start(rt, BSK_OPTIONS(bsk_net_options, .listen = "tcp://127.0.0.1:0"), &net);
    if (!err)
        err = bsk_cluster_join(rt, BSK_OPTIONS(bsk_cluster_options, .store = store, .net = net),
                               &cluster);
    if (!err)
        err = bsk_bus_open(
            rt, BSK_OPTIONS(bsk_bus_options, .serve = true, .store = store, .cluster = cluster),
            &bus);
    if (!err) err = open_bank(bus, (uint32_t)strtoul(argv[2], NULL, 10), argv[4], &app);
    if (!err) err = do_business(app, strtol(argv[3], NULL, 10), &stop);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    bsk_cluster_close(cluster);
    bsk_shutdown(rt, BSK_FOREVER);
    bsk_store_close(store);
    return err != BSK_OK;
}
