/* An account that is kept as events in the folder account-data.
 *
 *     account 50     pays in 50 cents
 *     account -20    takes out 20 */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    int64_t cents;
} transfer, moved, balance; /* the command, the event and the state */
BSK_FLAT_MESSAGE(transfer);
BSK_FLAT_MESSAGE(moved);
BSK_FLAT_MESSAGE(balance);

static bsk_err decide(bsk_decision *out, const balance *state, const transfer *command) {
    if (command->cents < -state->cents) return bsk_fail(BSK_EFAILED, "not enough money");
    if (command->cents > INT64_MAX - state->cents) return bsk_fail(BSK_EFAILED, "too much money");
    return bsk_emit_event(out, BSK_MSG(moved, &(moved){command->cents}));
}

static bsk_err apply(const bsk_event *event, balance *state, const moved *msg) {
    (void)event;
    state->cents += msg->cents;
    return BSK_OK;
}
BSK_ENTITY(account, balance, (transfer, decide), (moved, apply));

static const bsk_schema bank = {sizeof bank, "bank", .entities = BSK_ENTITIES(account)};

static bsk_err move_money(bsk_app *app, const transfer *command) {
    bsk_entity_state *ada;
    bsk_err err = bsk_command(app, "account", "ada", BSK_MSG(transfer, command), NULL, 5000, NULL);
    if (!err) err = bsk_read_entity(app, "account", "ada", BSK_TYPE(balance), NULL, 5000, &ada);
    if (err) return err;
    const balance *now = ada->state.value;
    printf("version %ju: %jd cents\n", (uintmax_t)ada->version, (intmax_t)now->cents);
    bsk_release(ada);
    return BSK_OK;
}

int main(int argc, char **argv) {
    char *end = NULL;
    transfer command = {argc == 2 ? strtoll(argv[1], &end, 10) : 0};
    if (!command.cents || *end) {
        fputs("usage: account CENTS\n", stderr);
        return 2;
    }
    bsk_bus *bus;
    bsk_app *app = NULL;
    bsk_err err = bsk_sqlite_open_bus("account-data", NULL, &bus);
    if (!err) err = bsk_app_open(bus, &bank, &app);
    if (!err) err = move_money(app, &command);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    return err != BSK_OK;
}
