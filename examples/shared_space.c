/* A Space inside one program: a proxy, an edit, a bounce and two snapshots.
 *
 *     shared_space DIR
 */
#include <busker/busker.h>
#include <busker/sqlite.h>
#include <stdio.h>

enum { WAIT_MS = 15000 };

static void show(const char *title, const bsk_snapshot *house) {
    bsk_bytes colour = bsk_text("absent");
    bsk_thing_get(bsk_snapshot_find(house, "door"), "colour", &colour);
    printf("%s: the door is %s\n", title, (const char *)colour.data);
}

static bsk_err paint(bsk_proxy *house, const char *colour, const bsk_snapshot *seen) {
    bsk_space_change change = bsk_space_change_put("door", "colour", bsk_text(colour));
    bsk_err err = bsk_proxy_edit_from(house, seen, &change, 1, NULL, WAIT_MS, NULL);
    printf("%s: %s\n", colour, err ? bsk_detail() : "done");
    return err == BSK_ECONFLICT ? BSK_OK : err;
}

static bsk_err decorate(bsk_spaces *spaces) {
    bsk_proxy *house;
    bsk_err err = bsk_proxy_open(spaces, "house", NULL, WAIT_MS, &house);
    if (err) return err;
    const bsk_snapshot *before = bsk_proxy_snapshot(house);
    err = paint(house, "red", before);
    if (!err) err = paint(house, "blue", before); /* bounces: the door has changed since */
    const bsk_snapshot *after = bsk_proxy_snapshot(house);
    show("before", before);
    show("after", after);
    bsk_snapshot_unref(before);
    bsk_snapshot_unref(after);
    bsk_proxy_close(house);
    return err;
}

int main(int argc, char **argv) {
    bsk_store *store = NULL;
    bsk_runtime *rt = NULL;
    bsk_bus *bus = NULL;
    bsk_spaces *spaces = NULL;
    bsk_err err = argc == 2 ? bsk_sqlite_open(argv[1], NULL, &store)
                            : bsk_fail(BSK_EINVAL, "usage: shared_space DIR");
    if (!err) err = bsk_start(NULL, &rt);
    if (!err) err = bsk_bus_open(rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus);
    if (!err) err = bsk_spaces_open(bus, NULL, &spaces);
    if (!err) err = decorate(spaces);
    if (err) fprintf(stderr, "%s\n", bsk_detail());
    bsk_spaces_close(spaces);
    bsk_bus_close(bus);
    bsk_shutdown(rt, WAIT_MS);
    bsk_store_close(store);
    return err != BSK_OK;
}
