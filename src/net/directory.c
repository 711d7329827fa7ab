#include "net/directory.h"

#include "actor/internal.h"
#include "net/url.h"

BSK_PROTO_MESSAGE(bsk_directory_entry, busker__v1__entry);
BSK_PROTO_MESSAGE(bsk_look_up, busker__v1__look_up);

typedef struct {
    bsk_entry entry;
    bsk_pid registrant;
    bsk_directory_entry *details; /* shared */
} listing;

typedef struct {
    const bsk_allocator *mem;
    bsk_table listings; /* by node */
} directory;

static void remove_listing(directory *state, listing *gone) {
    bsk_table_remove(&state->listings, state->mem, &gone->entry);
    bsk_release(gone->details);
    bsk_free(state->mem, gone);
}

static void drop_directory(void *value) {
    directory *state = value;
    BSK_FOR_EACH (listing, each, &state->listings.entries, entry.order) remove_listing(state, each);
}
static BSK_MESSAGE(directory, .drop = drop_directory);

static bsk_err add_listing(bsk_ctx *ctx, directory *state, const bsk_directory_entry *sent) {
    if (sent->name.len > BSK_NAME_MAX || sent->url.len >= BSK_URL_MAX ||
        sent->key.len > sizeof(bsk_curve_key) || !bsk_sender(ctx).node)
        return bsk_fail(BSK_EINVAL, "the entry is malformed");
    bsk_directory_entry details = BUSKER__V1__ENTRY__INIT; /* without any unknown fields */
    details.node = bsk_sender(ctx).node;
    details.name = sent->name;
    details.url = sent->url;
    details.key = sent->key;
    listing *earlier = BSK_TABLE_FIND(&state->listings, BSK_KEY(details.node), listing);
    if (earlier) {
        bsk_unwatch(ctx, earlier->registrant);
        remove_listing(state, earlier);
    }
    listing *added = bsk_zalloc(state->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    added->registrant = bsk_sender(ctx);
    bsk_table_add(&state->listings, state->mem, &added->entry, BSK_KEY(added->registrant.node));
    void *copy;
    bsk_err err = bsk_shared_new(state->mem, BSK_MSG(bsk_directory_entry, &details), &copy);
    added->details = copy;
    if (!err) err = bsk_watch(ctx, added->registrant);
    if (err) remove_listing(state, added);
    return err;
}

static bsk_err on_entry(bsk_ctx *ctx, directory *state, const bsk_directory_entry *sent) {
    bsk_err err = add_listing(ctx, state, sent);
    if (err) bsk_refuse(ctx, bsk_defer(ctx), err);
    return BSK_OK;
}

static const listing *latest_named(const directory *state, bsk_bytes name) {
    for (const bsk_item *item = state->listings.entries.last; item && name.size;
         item = item->prev) {
        const listing *each = BSK_OWNER(item, listing, entry.order);
        if (bsk_bytes_equal(bsk_from_proto(each->details->name), name)) return each;
    }
    return NULL;
}

static bsk_err on_look_up(bsk_ctx *ctx, directory *state, const bsk_look_up *query) {
    const listing *found = query->node
                               ? BSK_TABLE_FIND(&state->listings, BSK_KEY(query->node), listing)
                               : latest_named(state, bsk_from_proto(query->name));
    if (found) bsk_reply(ctx, BSK_MSG(bsk_directory_entry, found->details));
    else bsk_refuse(ctx, bsk_defer(ctx), bsk_fail(BSK_ENOTFOUND, "it is not in the directory"));
    return BSK_OK;
}

static bsk_err on_node_down(bsk_ctx *ctx, directory *state, const bsk_down *down) {
    (void)ctx;
    listing *gone = BSK_TABLE_FIND(&state->listings, BSK_KEY(down->pid.node), listing);
    if (gone) remove_listing(state, gone);
    return BSK_OK;
}

BSK_ACTOR(bsk_directory, directory, (bsk_directory_entry, on_entry), (bsk_look_up, on_look_up),
          (bsk_down, on_node_down));

bsk_err bsk_directory_spawn(bsk_runtime *rt, bsk_pid *out) {
    return bsk_spawn_service(
        rt, BSK_STATE(bsk_directory, &(directory){.mem = bsk_allocator_of(rt)}),
        BSK_OPTIONS(bsk_spawn_options, .name = BSK_DIRECTORY_NAME, .reach = BSK_REACH_MAIL), out);
}
