#include "support/house.h"

#include <stdio.h>

static void close_site(void *block) {
    site *s = block;
    bsk_proxy_close(s->proxy);
    bsk_proxy_close(s->second);
    bsk_spaces_close(s->spaces);
    bsk_spaces_close(s->host);
}

void host_again(site *s, const bsk_spaces_options *options) {
    bsk_spaces_close(s->host);
    WAIT_UNTIL(s->b->w, bsk_spaces_open(s->b->server->bus, options, &s->host) == BSK_OK);
}

site *open_site(world *w, const bsk_spaces_options *options) {
    test_bus *b = bus_start(w, NULL);
    site *s = world_alloc(w, sizeof *s, close_site);
    s->b = b;
    assert_ok(bsk_spaces_open(b->server->bus, options, &s->host));
    assert_ok(bsk_spaces_connect(b->bus, &s->spaces));
    return s;
}

bsk_err edit(site *s, bsk_space_change change, const bsk_command_options *options) {
    return bsk_space_edit(s->spaces, "house", &change, 1, options, PATIENCE_MS, &s->receipt);
}

bsk_space_change paint(const char *thing, const char *colour) {
    return bsk_space_change_put(thing, "colour", bsk_text(colour));
}

void edit_at_host(site *s, bsk_space_change change) {
    assert_ok(bsk_space_edit(s->host, "house", &change, 1, NULL, PATIENCE_MS, NULL));
}

picture picture_of(const bsk_snapshot *snapshot) {
    picture result;
    int at = sprintf(result.text, "%d", (int)bsk_snapshot_version(snapshot));
    for (size_t i = 0; i < bsk_snapshot_count(snapshot); i++) {
        const bsk_thing *thing = bsk_snapshot_at(snapshot, i);
        bsk_bytes colour = bsk_text("");
        bsk_thing_get(thing, "colour", &colour);
        at += sprintf(result.text + at, " %s=%s", bsk_thing_name(thing), (const char *)colour.data);
    }
    bsk_snapshot_unref(snapshot);
    return result;
}

const bsk_snapshot *read_house(site *s, const bsk_as_of *as_of) {
    const bsk_snapshot *snapshot;
    assert_ok(bsk_read_space(s->spaces, "house", as_of, PATIENCE_MS, &snapshot));
    return snapshot;
}

bool proxy_shows(site *s, const char *wanted) {
    return strcmp(picture_of(bsk_proxy_snapshot(s->proxy)).text, wanted) == 0;
}

bsk_err edit_by_proxy(site *s, bsk_space_change change, const bsk_command_options *options) {
    return bsk_proxy_edit(s->proxy, &change, 1, options, PATIENCE_MS, &s->receipt);
}

bsk_err revert(site *s, const bsk_snapshot *to, const bsk_command_options *options) {
    return bsk_space_revert(s->spaces, "house", to, options, PATIENCE_MS, &s->receipt);
}
