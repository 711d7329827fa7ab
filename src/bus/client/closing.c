#include "bus/client/closing.h"

#include "actor/internal.h"

struct bsk_closing {
    bsk_cond_lock lock;
    bsk_refs refs;
    bsk_runtime *rt;
    atomic_bool awaited;
    bsk_list producers;
    size_t sending;
    bsk_pid to_stop;
    bsk_losses losses;
};

bsk_closing *bsk_closing_new(bsk_runtime *rt) {
    bsk_closing *closing = bsk_alloc(bsk_allocator_of(rt), sizeof *closing);
    if (!closing) return NULL;
    *closing = (bsk_closing){.refs = 1, .rt = rt};
    bsk_cond_lock_init(&closing->lock);
    return closing;
}

bsk_closing *bsk_closing_ref(bsk_closing *closing) {
    if (closing) bsk_refs_take(&closing->refs);
    return closing;
}

void bsk_closing_unref(bsk_closing *closing) {
    if (closing && bsk_refs_drop(&closing->refs)) bsk_free(bsk_allocator_of(closing->rt), closing);
}

void bsk_closing_list(bsk_closing *closing, bsk_item *producer) {
    if (!closing) return;
    bsk_cond_acquire(&closing->lock);
    bsk_list_append(&closing->producers, producer);
    bsk_cond_release(&closing->lock);
}

void bsk_closing_unlist(bsk_closing *closing, bsk_item *producer) {
    if (!closing) return;
    bsk_cond_acquire(&closing->lock);
    if (bsk_list_has(&closing->producers, producer)) bsk_list_remove(&closing->producers, producer);
    bsk_cond_release(&closing->lock);
}

bsk_err bsk_closing_each(bsk_closing *closing, bsk_err (*each)(void *user, bsk_item *producer),
                         void *user) {
    bsk_err err = BSK_OK;
    bsk_cond_acquire(&closing->lock);
    for (bsk_item *item = closing->producers.first; item && !err; item = item->next)
        err = each(user, item);
    bsk_cond_release(&closing->lock);
    return err;
}

void bsk_closing_begin(bsk_closing *closing) {
    bsk_delay_shutdown(closing->rt);
    bsk_cond_acquire(&closing->lock);
    closing->sending++;
    bsk_cond_release(&closing->lock);
}

void bsk_closing_end(bsk_closing *closing) {
    bsk_cond_acquire(&closing->lock);
    bsk_pid to_stop = --closing->sending ? BSK_NO_PID : closing->to_stop;
    bsk_cond_wake_and_release(&closing->lock);
    bsk_stop(closing->rt, to_stop);
    bsk_allow_shutdown(closing->rt);
}

void bsk_closing_add_losses(bsk_closing *closing, const char *address, const bsk_losses *losses) {
    bsk_cond_acquire(&closing->lock);
    bsk_losses_merge(&closing->losses, address, losses);
    bsk_cond_release(&closing->lock);
}

void bsk_closing_take_losses(bsk_closing *closing, bsk_losses *out) {
    bsk_cond_acquire(&closing->lock);
    bsk_losses_merge(out, NULL, &closing->losses);
    closing->losses = (bsk_losses){0};
    bsk_cond_release(&closing->lock);
}

bool bsk_closing_is_awaited(bsk_closing *closing) {
    return BSK_PEEK(&closing->awaited) || bsk_is_shutting_down(closing->rt);
}

bool bsk_closing_await(bsk_closing *closing, bsk_pid bus, int64_t timeout_ms, bsk_losses *out) {
    bsk_wait wait = {.rt = closing->rt, .timeout_ms = timeout_ms};
    BSK_POKE(&closing->awaited, timeout_ms > 0);
    bsk_cond_acquire(&closing->lock);
    while (closing->sending && bsk_cond_wait(&closing->lock, &wait)) continue;
    bool done = closing->sending == 0;
    if (!done) closing->to_stop = bus;
    *out = closing->losses;
    bsk_cond_release(&closing->lock);
    return done;
}
