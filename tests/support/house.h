/* A host of Spaces, a client, and the Space "house", whose Things have a colour. */
#ifndef SUPPORT_HOUSE_H
#define SUPPORT_HOUSE_H

#include "support/bus_world.h"

#include <busker/busker.h>

#define BASE(version) BSK_OPTIONS(bsk_command_options, .has_base = true, .base = (version))
#define HOST_WITH(...) BSK_OPTIONS(bsk_spaces_options, .partitions = 2, __VA_ARGS__)
#define PLAIN_HOST BSK_OPTIONS(bsk_spaces_options, .partitions = 2)

typedef struct {
    test_bus *b;
    bsk_spaces *host, *spaces;
    bsk_proxy *proxy, *second;
    bsk_receipt receipt;
} site;

void host_again(site *s, const bsk_spaces_options *options);

site *open_site(world *w, const bsk_spaces_options *options);

bsk_err edit(site *s, bsk_space_change change, const bsk_command_options *options);

bsk_space_change paint(const char *thing, const char *colour);

/* Not by the client's link. */
void edit_at_host(site *s, bsk_space_change change);

typedef struct {
    char text[256];
} picture;

/* Such as "2 door=red wall=blue". Gives up the reference. */
picture picture_of(const bsk_snapshot *snapshot);

const bsk_snapshot *read_house(site *s, const bsk_as_of *as_of);

#define assert_shows(snapshot, wanted) assert_string_equal(picture_of(snapshot).text, wanted)

bool proxy_shows(site *s, const char *wanted);

bsk_err edit_by_proxy(site *s, bsk_space_change change, const bsk_command_options *options);

bsk_err revert(site *s, const bsk_snapshot *to, const bsk_command_options *options);

#endif
