#include "space/proxy_calls.h"

#include "space/snapshot.h"
#include <busker/timer.h>

/* An edit first awaits its receipt, and then a snapshot that shows it. */
typedef struct {
    bsk_item item;
    bsk_caller caller;
    int64_t deadline_ms;
    uint64_t tag; /* of an edit's request; 0 for a read */
    bool has_receipt;
    bsk_receipt receipt;
} open_call;

static void end(bsk_ctx *ctx, bsk_proxy_calls *calls, open_call *call, bsk_err err) {
    if (err) bsk_refuse(ctx, call->caller, err);
    bsk_list_remove(&calls->list, &call->item);
    bsk_free(bsk_allocator_of(ctx->rt), call);
}

/* NULL if the ask had to be refused. */
static open_call *add(bsk_ctx *ctx, bsk_proxy_calls *calls, int64_t timeout_ms, uint64_t tag) {
    open_call *call = bsk_alloc(bsk_allocator_of(ctx->rt), sizeof *call);
    if (!call) {
        bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory());
        return NULL;
    }
    *call = (open_call){.caller = bsk_defer(ctx),
                        .deadline_ms = bsk_later(bsk_now_ms(ctx), timeout_ms, 1),
                        .tag = tag};
    bsk_list_append(&calls->list, &call->item);
    return call;
}

/* Only the follower replaces the snapshot, so it reads the pointer without the lock. */
static void answer_edit_if_shown(bsk_ctx *ctx, bsk_proxy_calls *calls, open_call *edit) {
    const bsk_shared_proxy *shared = calls->shared;
    const bsk_receipt *receipt = &edit->receipt;
    bool names_a_change =
        !receipt->refusal || receipt->refusal == BSK_ECONFLICT || receipt->refusal == BSK_EEXISTS;
    bool awaits_snapshot =
        names_a_change && !shared->erased && receipt->version > shared->snapshot->version;
    if (!edit->has_receipt || awaits_snapshot) return;
    bsk_answer(ctx, edit->caller, BSK_MSG(bsk_receipt, receipt));
    end(ctx, calls, edit, BSK_OK);
}

static bsk_err answer_with(bsk_ctx *ctx, bsk_caller caller, const bsk_snapshot *snapshot) {
    void *copy;
    bsk_err err = bsk_shared_new(bsk_allocator_of(ctx->rt),
                                 BSK_MSG(bsk_space_state, &(bsk_space_state){snapshot}), &copy);
    if (err) return err;
    bsk_entity_state state = {
        {BSK_TYPE(bsk_space_state), copy}, snapshot->version, snapshot->time_ns};
    err = bsk_answer(ctx, caller, BSK_MSG(bsk_entity_state, &state));
    bsk_release(copy);
    return err;
}

static void answer_read_if_known(bsk_ctx *ctx, bsk_proxy_calls *calls, open_call *read) {
    const bsk_snapshot *snapshot;
    bsk_err err = bsk_cached_snapshot(calls->shared, &snapshot);
    if (err && !bsk_proxy_error_lasts(err)) return;
    end(ctx, calls, read, err ? err : answer_with(ctx, read->caller, snapshot));
    bsk_snapshot_unref(snapshot);
}

static bsk_err send_edit(bsk_ctx *ctx, bsk_shared_proxy *shared,
                         const bsk_proxy_edit_request *request, uint64_t tag) {
    bsk_command_options options = request->options;
    if (options.id) options.id = request->id;
    bsk_cond_acquire(&shared->lock); /* the connection cannot close meanwhile */
    bsk_err err = shared->spaces.app
                      ? bsk_request_command(ctx, shared->spaces.app, BSK_SPACE_TYPE, shared->space,
                                            BSK_MSG(bsk_edit_space, &request->edit), &options,
                                            request->timeout_ms, tag)
                      : bsk_proxy_closed();
    bsk_cond_release(&shared->lock);
    return err;
}

void bsk_proxy_calls_add_edit(bsk_ctx *ctx, bsk_proxy_calls *calls,
                              const bsk_proxy_edit_request *request, uint64_t tag) {
    open_call *edit = add(ctx, calls, request->timeout_ms, tag);
    bsk_err err = edit ? send_edit(ctx, calls->shared, request, tag) : BSK_OK;
    if (err) end(ctx, calls, edit, err);
}

void bsk_proxy_calls_add_read(bsk_ctx *ctx, bsk_proxy_calls *calls, int64_t timeout_ms) {
    open_call *read = add(ctx, calls, timeout_ms, 0);
    if (read) answer_read_if_known(ctx, calls, read);
}

/* A Space answers in order, so the edit is seldom far from the front of the list. */
static open_call *edit_in_hand(bsk_ctx *ctx, bsk_proxy_calls *calls) {
    BSK_FOR_EACH (open_call, call, &calls->list, item) {
        if (call->tag && call->tag == bsk_tag(ctx)) return call;
    }
    return NULL;
}

void bsk_proxy_calls_take_receipt(bsk_ctx *ctx, bsk_proxy_calls *calls,
                                  const bsk_receipt *receipt) {
    open_call *edit = edit_in_hand(ctx, calls);
    if (!edit) return;
    edit->has_receipt = true;
    edit->receipt = *receipt;
    answer_edit_if_shown(ctx, calls, edit);
}

void bsk_proxy_calls_take_error(bsk_ctx *ctx, bsk_proxy_calls *calls, const bsk_error *error) {
    open_call *edit = edit_in_hand(ctx, calls);
    if (edit) end(ctx, calls, edit, bsk_fail(error->code, "%s", error->text));
}

void bsk_proxy_calls_review(bsk_ctx *ctx, bsk_proxy_calls *calls) {
    int64_t now_ms = bsk_now_ms(ctx);
    BSK_FOR_EACH (open_call, call, &calls->list, item) {
        if (now_ms > call->deadline_ms) end(ctx, calls, call, BSK_OK);
        else if (call->tag) answer_edit_if_shown(ctx, calls, call);
        else answer_read_if_known(ctx, calls, call);
    }
}

void bsk_proxy_calls_close(bsk_ctx *ctx, bsk_proxy_calls *calls) {
    BSK_FOR_EACH (open_call, call, &calls->list, item)
        end(ctx, calls, call,
            call->tag ? bsk_fail(BSK_EUNKNOWN, "the proxy closed during the edit")
                      : bsk_proxy_closed());
}
