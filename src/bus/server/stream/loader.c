#include "bus/server/stream/loader.h"

/* Requests gather only while this many batches are being read, so a lone one waits for none. */
enum { MOST_RUNNING = 3 };
enum { MOST_SUSPECTS = 4096 };

typedef struct {
    bsk_stream *stream;
} load_request;

static bsk_err share_stream(void *copy) {
    bsk_refs_take(&((load_request *)copy)->stream->base.refs);
    return BSK_OK;
}

static void unshare_stream(void *request) {
    bsk_channel_unref(&((load_request *)request)->stream->base);
}
static BSK_MESSAGE(load_request, .clone = share_stream, .drop = unshare_stream);

typedef struct {
    bsk_item item;
    size_t count, capacity;
    bsk_stream *streams[BSK_STREAMS_PER_LOAD]; /* it holds a reference to each */
    bsk_caller callers[BSK_STREAMS_PER_LOAD];
} batch;

/* A stream whose last load failed, alone or in a batch. It gets a batch of its own. */
typedef struct {
    bsk_entry entry;
    char address[];
} suspect;

typedef struct {
    const bsk_allocator *mem;
    bsk_list waiting;
    batch *running[MOST_RUNNING]; /* the work's tag is one more than the index */
    bsk_table suspects;
} loader;

static void free_batch(const loader *self, batch *old) {
    for (size_t i = 0; old && i < old->count; i++) bsk_channel_unref(&old->streams[i]->base);
    bsk_free(self->mem, old);
}

static void forget_suspect(loader *self, suspect *old) {
    bsk_table_remove(&self->suspects, self->mem, &old->entry);
    bsk_free(self->mem, old);
}

/* Forgetting a suspect is safe: at worst it fails one more batch. */
static void set_suspect(loader *self, bsk_bytes address, bool failed) {
    suspect *known = BSK_TABLE_FIND(&self->suspects, address, suspect);
    if (known) forget_suspect(self, known);
    suspect *added = failed ? bsk_zalloc(self->mem, sizeof *added + address.size) : NULL;
    if (!added) return;
    bsk_put(added->address, address);
    bsk_table_add(&self->suspects, self->mem, &added->entry,
                  (bsk_bytes){added->address, address.size});
    if (self->suspects.count > MOST_SUSPECTS)
        forget_suspect(self, BSK_OWNER(self->suspects.entries.first, suspect, entry.order));
}

static void drop_loader(void *state) {
    loader *self = state;
    BSK_FOR_EACH (suspect, each, &self->suspects.entries, entry.order) forget_suspect(self, each);
    BSK_FOR_EACH (batch, each, &self->waiting, item) free_batch(self, each);
    for (size_t i = 0; i < MOST_RUNNING; i++) free_batch(self, self->running[i]);
}
static BSK_MESSAGE(loader, .drop = drop_loader);

typedef struct {
    const batch *batch;
} read_args;
static BSK_MESSAGE(read_args);

static bsk_err read_batch(bsk_ctx *ctx, const void *args) {
    (void)ctx;
    const batch *wanted = ((const read_args *)args)->batch;
    return bsk_streams_read_together(wanted->streams, wanted->count);
}

/* One damaged stream fails its whole batch, and the others must not be told that they are damaged.
 * So all of them reload, and then load one by one. */
static void answer(bsk_ctx *ctx, loader *self, batch *done, bsk_msg result) {
    static const bsk_error reload = {.code = BSK_ECLOSED, .text = "it must load again, by itself"};
    const bsk_error *error = BSK_AS(bsk_error, result);
    bool is_suspect = error && error->code != BSK_EUNREACHABLE;
    if (is_suspect && done->count > 1) result = BSK_MSG(bsk_error, &reload);
    for (size_t i = 0; i < done->count; i++) {
        set_suspect(self, done->streams[i]->address, is_suspect);
        bsk_answer(ctx, done->callers[i], result);
    }
    free_batch(self, done);
}

static void start_waiting(bsk_ctx *ctx, loader *self) {
    for (size_t slot = 0; slot < MOST_RUNNING; slot++) {
        while (!self->running[slot] && self->waiting.first) {
            batch *next = BSK_OWNER(self->waiting.first, batch, item);
            bsk_list_remove(&self->waiting, &next->item);
            bsk_err err =
                bsk_run_blocking(ctx, BSK_POOL_STORE_READS, read_batch,
                                 BSK_MSG(read_args, &(read_args){next}), BSK_FOREVER, slot + 1);
            bsk_error error = err ? bsk_error_of(err) : (bsk_error){0};
            if (err) answer(ctx, self, next, BSK_MSG(bsk_error, &error));
            else self->running[slot] = next;
        }
    }
}

static batch *batch_for(loader *self, const bsk_stream *stream) {
    bool alone = bsk_table_find(&self->suspects, stream->address);
    batch *last = BSK_OWNER(self->waiting.last, batch, item);
    if (!alone && last && last->count < last->capacity) return last;
    batch *added = bsk_zalloc(self->mem, sizeof *added);
    if (!added) return NULL;
    added->capacity = alone ? 1 : BSK_STREAMS_PER_LOAD;
    bsk_list_append(&self->waiting, &added->item);
    return added;
}

static bsk_err on_request(bsk_ctx *ctx, loader *self, const load_request *request) {
    batch *open = batch_for(self, request->stream);
    if (!open) {
        bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory());
        return BSK_OK;
    }
    bsk_refs_take(&request->stream->base.refs);
    open->streams[open->count] = request->stream;
    open->callers[open->count++] = bsk_defer(ctx);
    start_waiting(ctx, self);
    return BSK_OK;
}

static bsk_err on_result(bsk_ctx *ctx, loader *self, const bsk_any *result) {
    if (!bsk_tag(ctx)) return BSK_OK;
    batch **slot = &self->running[bsk_tag(ctx) - 1];
    answer(ctx, self, *slot, *result);
    *slot = NULL;
    start_waiting(ctx, self);
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, loader *self, const bsk_down *down) {
    (void)self, (void)down;
    return bsk_stop(ctx, bsk_self(ctx));
}

BSK_ACTOR(bsk_stream_loader, loader, (load_request, on_request), (bsk_down, on_down),
          (bsk_work_done, NULL), (bsk_any, on_result));

bsk_err bsk_loader_hold(bsk_runtime *rt, bsk_actor **out) {
    bsk_spawn_args args = {.parent = bsk_system_actor(rt),
                           .state =
                               BSK_STATE(bsk_stream_loader, &(loader){.mem = bsk_allocator_of(rt)}),
                           .options = BSK_PRIVATE_ACTOR};
    return bsk_spawn_held(bsk_outside(rt), &args, out);
}

bsk_err bsk_loader_request(bsk_stream *stream, uint64_t tag) {
    return bsk_request(stream->base.ctx, stream->base.config.loader,
                       BSK_MSG(load_request, &(load_request){stream}), BSK_FOREVER, tag);
}
