/* The caller's side of bsk_list_pending: it fetches each part of the list, page by page. */
#include "base/clock.h"
#include "base/options.h"
#include "bus/client/admin_request.h"
#include "bus/protocol/address.h"
#include <busker/admin.h>

#define PART(name) BUSKER__V1__PENDING_PLACE__PART__##name

static const bsk_pending_state states[] = {
    [PART(HELD)] = BSK_PENDING_HELD,
    [PART(RETRYING)] = BSK_PENDING_RETRYING,
    [PART(BLOCKED_IN_MEMORY)] = BSK_PENDING_BLOCKED,
    [PART(BLOCKED_IN_STORE)] = BSK_PENDING_BLOCKED,
};

typedef struct {
    bsk_bus *bus;
    const char *address;
    bsk_pending_options options;
    int64_t timeout_ms;
    uint64_t left;
} lister;

static void visit(const bsk_pending_options *to, bsk_pending_state state,
                  const Busker__V1__PendingMessage *message) {
    char key[BSK_NAME_MAX + 1], error[BSK_NAME_MAX + 2];
    bsk_copy_line(key, sizeof key, bsk_from_proto(message->key));
    bsk_copy_line(error, sizeof error, bsk_from_proto(message->error));
    to->visit(to->user, &(bsk_pending_info){
                            .state = state,
                            .offset = message->offset,
                            .redriven = message->redriven,
                            .key = key,
                            .attempts = message->attempts,
                            .error = error,
                            .due_ns = message->due_ns == BSK_NEVER ? 0 : message->due_ns,
                            .holder = {message->node, message->actor},
                        });
}

static bsk_err list_part(lister *self, Busker__V1__PendingPlace__Part part) {
    Busker__V1__PendingPlace first = BUSKER__V1__PENDING_PLACE__INIT;
    Busker__V1__Order order = BUSKER__V1__ORDER__INIT;
    bsk_open_mail open = BUSKER__V1__OPEN__INIT;
    first.part = part;
    order.kind = BSK_ORDER(PENDING);
    open.group = bsk_to_proto(bsk_text(self->options.group));
    open.order = &order;
    bsk_opened_mail *page = NULL;
    bsk_err err = BSK_OK;
    for (order.from = &first; order.from && self->left; order.from = page->next_pending) {
        bsk_opened_mail *before = page;
        /* The channel leaves rows out of a full page of these, so a short one could be empty. */
        order.limit = states[part] == BSK_PENDING_RETRYING ? 0 : self->left;
        page = NULL;
        err = bsk_inspect_stream(self->bus, self->address, open, self->timeout_ms, &page);
        bsk_release(before);
        if (err) return err;
        for (size_t i = 0; i < page->n_pending && self->left; i++, self->left--)
            visit(&self->options, states[part], page->pending[i]);
    }
    bsk_release(page);
    return err;
}

bsk_err bsk_list_pending(bsk_bus *bus, const char *address, const bsk_pending_options *options,
                         int64_t timeout_ms) {
    lister self = {bus, address, .timeout_ms = timeout_ms};
    const bsk_pending_options *given = &self.options;
    bsk_err err = BSK_READ_OPTIONS(&self.options, options);
    if (err) return err;
    if (!given->group || !given->visit)
        return bsk_fail(BSK_EINVAL, "a list of pending messages needs a group and a function");
    if ((unsigned)given->only > BSK_PENDING_BLOCKED)
        return bsk_fail(BSK_EINVAL, "there is no such state of a message");
    err = bsk_check_part("group", bsk_text(given->group));
    if (!err) err = bsk_check_stream_has(bus, address, "a list of pending messages", timeout_ms);
    self.left = BSK_OR(given->limit, UINT64_MAX);
    for (unsigned part = 0; !err && part < BSK_COUNT_OF(states); part++)
        if (!given->only || given->only == states[part]) err = list_part(&self, part);
    return err;
}
