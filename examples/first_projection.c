/* A projector that counts how often each door has moved. Each run goes on from the last. */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>

#define DOORS "stream:doors"

/* A sensor may repeat itself, so each door's last report is kept in a record. */
static bsk_err count_moves(void *user, const bsk_event *event, bsk_storages *state,
                           bsk_intents *intents) {
    (void)user;
    bsk_bytes last;
    if (!bsk_get(state, BSK_RECORDS, event->key, &last) && bsk_bytes_equal(last, event->payload))
        return BSK_OK;
    bsk_err err = bsk_intend(intents, BSK_PUT, BSK_RECORDS, event->key, event->payload);
    return err ? err : bsk_intend_add(intents, "moves", event->key, 1);
}

static const bsk_projector porter = {sizeof porter, "porter", count_moves,
                                     .intake = BSK_OPTIONS(bsk_intake, .stream = DOORS)};
static const bsk_view moves = {sizeof moves, "moves", BSK_COUNT, .projector = "porter"};
static const bsk_schema house = {sizeof house, "house", .views = BSK_LIST(bsk_view, &moves),
                                 .projectors = BSK_LIST(bsk_projector, &porter)};

static bsk_err report(bsk_bus *bus) {
    const char *said[][2] = {
        {"front", "open"}, {"front", "open"}, {"back", "open"}, {"front", "shut"}};
    bsk_producer *sensors;
    bsk_err err = bsk_producer_open(bus, DOORS, NULL, 5000, &sensors);
    for (size_t i = 0; !err && i < sizeof said / sizeof *said; i++)
        err = bsk_publish(sensors, bsk_text(said[i][1]),
                          BSK_OPTIONS(bsk_publish_options, .key = bsk_text(said[i][0])), 5000);
    if (!err) err = bsk_producer_flush(sensors, 5000);
    bsk_producer_close(sensors);
    return err;
}

/* Waits until the projector has come to the stream's end. */
static bsk_err show(bsk_bus *bus, bsk_app *app) {
    bsk_stream_info doors = {.size = sizeof doors};
    bsk_view_rows *page;
    bsk_err err = bsk_stream_get_info(bus, DOORS, 5000, &doors);
    bsk_position end = {.offset = doors.end};
    if (!err) err = bsk_read_view(app, "moves", BSK_OPTIONS(bsk_query, .after = &end), 5000, &page);
    if (err) return err;
    for (const bsk_view_row *row = page->rows; row < page->rows + page->count; row++)
        printf("%.*s: %jd\n", (int)row->key.size, (const char *)row->key.data,
               (intmax_t)row->number);
    bsk_release(page);
    return BSK_OK;
}

int main(void) {
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_app *app = NULL;
    bsk_err err = bsk_sqlite_open("house-data", NULL, &store);
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_app_open(bus, &house, &app);
    if (!err) err = report(bus);
    if (!err) err = show(bus, app);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_app_close(app);
    bsk_bus_close(bus);
    bsk_shutdown(rt, BSK_FOREVER);
    bsk_store_close(store);
    return err != BSK_OK;
}
