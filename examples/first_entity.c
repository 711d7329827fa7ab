/* An account as an entity, with a view of every balance. Each run goes on from the last. */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <inttypes.h>
#include <stdio.h>

typedef struct {
    int64_t cents;
} transfer; /* the command */
typedef struct {
    int64_t cents;
} moved; /* the event */
typedef struct {
    int64_t cents;
} balance; /* the state */
BSK_FLAT_MESSAGE(transfer);
BSK_FLAT_MESSAGE(moved);
BSK_FLAT_MESSAGE(balance);

static bsk_err decide(bsk_decision *out, const balance *state, const transfer *command) {
    if (command->cents < -state->cents) return bsk_fail(BSK_EFAILED, "not enough money");
    return bsk_emit_event(out, BSK_MSG(moved, &(moved){command->cents}));
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, balance, (transfer, decide), (moved, apply));

static int64_t cents_of(const bsk_event *event) {
    const moved *msg = BSK_AS(moved, event->msg);
    return msg ? msg->cents : 0;
}

static const bsk_view balances = {sizeof balances, "balances", BSK_SUM, .amount = cents_of};
static const bsk_schema bank = {sizeof bank, "bank", BSK_ENTITIES(account),
                                .views = BSK_LIST(bsk_view, &balances)};

static bsk_err do_business(bsk_app *app) {
    bsk_receipt receipt;
    bsk_view_rows *found;
    bsk_err err = bsk_command(app, "account", "ada", BSK_MSG(transfer, &(transfer){50}), NULL, 5000,
                              &receipt);
    if (!err)
        err = bsk_read_view(app, "balances", BSK_OPTIONS(bsk_query, .after = &receipt.position),
                            5000, &found);
    if (err) return err;
    printf("version %" PRIu64 ": %" PRId64 " cents\n", receipt.version, found->rows[0].number);
    bsk_release(found);
    err =
        bsk_command(app, "account", "ada", BSK_MSG(transfer, &(transfer){-9999}), NULL, 5000, NULL);
    if (err == BSK_EFAILED) printf("refused: %s\n", bsk_detail());
    return err == BSK_EFAILED ? BSK_OK : err;
}

int main(void) {
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_err err = bsk_sqlite_open("bank-data", NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &bank, &app);
    if (!err) err = do_business(app);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    bsk_shutdown(rt, BSK_FOREVER);
    bsk_store_close(store);
    return err != BSK_OK;
}
