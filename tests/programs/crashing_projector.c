/* crashing_projector FOLDER fill|run|skip|rebuild: an application with two projectors, of which one
 * kills the process at one event. `fill` stores the events. The others print how far each projector
 * gets.
 */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { EVENTS = 3000, DEADLY = 1700, PATIENCE_MS = 20000 };

typedef struct {
    int unused;
} fill, tick, nothing;
BSK_FLAT_MESSAGE(fill);
BSK_FLAT_MESSAGE(tick);
BSK_FLAT_MESSAGE(nothing);

static bsk_err decide(bsk_decision *out, const nothing *state, const fill *command) {
    (void)state, (void)command;
    bsk_err err = BSK_OK;
    for (int i = 0; !err && i < EVENTS; i++) err = bsk_emit_event(out, BSK_MSG(tick, &(tick){0}));
    return err;
}

static bsk_err apply(const bsk_event *event, nothing *state, const tick *msg) {
    (void)event, (void)state, (void)msg;
    return BSK_OK;
}
BSK_ENTITY(ticker, nothing, (fill, decide), (tick, apply));

static bsk_err count(void *name, const bsk_event *event, bsk_storages *state, bsk_intents *to) {
    (void)state;
    if (event->offset == DEADLY && strcmp(name, "guilty") == 0) raise(SIGKILL);
    if (event->offset == DEADLY) usleep(20000); /* so that it has this one in hand too */
    return bsk_intend_add(to, BSK_RECORDS, event->key, 1);
}

static bsk_err report(bsk_app *app, const char *name, bool skips) {
    for (bsk_projection_status status = {.size = sizeof status};; usleep(2000)) {
        bsk_err err = bsk_projection_get_status(app, name, 0, PATIENCE_MS, &status);
        if (!err && status.error && skips)
            err = bsk_projection_skip(app, name, 0, status.error_offset, PATIENCE_MS);
        if (err) return err;
        bool stalled = status.error && !skips && status.offset == status.error_offset;
        if (status.lag && !stalled) continue;
        printf("%s %ju %s\n", name, (uintmax_t)status.offset, status.error_text);
        return BSK_OK;
    }
}

static const bsk_projector guilty = {sizeof guilty, "guilty", count, .user = "guilty"},
                           innocent = {sizeof innocent, "innocent", count, .user = "innocent"};

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    bool fills = strcmp(argv[2], "fill") == 0, skips = strcmp(argv[2], "skip") == 0;
    bsk_schema schema = {sizeof schema, "app", BSK_ENTITIES(ticker), .partitions = 1,
                         .projectors = fills ? NULL : BSK_LIST(bsk_projector, &guilty, &innocent)};
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_err err = bsk_sqlite_open(argv[1], NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &schema, &app);
    if (!err && fills)
        err = bsk_command(app, "ticker", "a", BSK_MSG(fill, &(fill){0}), NULL, PATIENCE_MS, NULL);
    if (!err && strcmp(argv[2], "rebuild") == 0)
        err = bsk_projection_rebuild(app, "guilty", PATIENCE_MS);
    if (!err && !fills) err = report(app, "guilty", skips);
    if (!err && !fills) err = report(app, "innocent", false);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    bsk_shutdown(rt, BSK_FOREVER);
    bsk_store_close(store);
    return err != BSK_OK;
}
