/* Counts lines, words and bytes as wc does, on several nodes, and survives all but one of them.
 *
 *     word_count tcp://127.0.0.1:7471,tcp://127.0.0.1:7472 FILE...
 *
 * Each piece of text is one request, and a request ends exactly once. So a piece is either added
 * to the total or handed to another node, and is never counted twice. */
#include "counter.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

enum { MAX_NODES = 16, PIECE_BYTES = 16 * 1024, TIMEOUT_MS = 30000 };

typedef struct {
    uint8_t text[PIECE_BYTES];
    size_t size; /* 0: there is none */
    bool begins_inside_word;
} piece;

typedef struct {
    char **paths; /* still to open; ends in NULL */
    FILE *file;
    bool inside_word;
} reader;

/* Leaves the piece empty at the end of the last file. */
static bsk_err read_piece(reader *in, piece *out) {
    out->size = 0;
    while (out->size == 0 && (in->file || *in->paths)) {
        if (!in->file) in->file = fopen(*in->paths++, "rb");
        if (in->file) out->size = fread(out->text, 1, sizeof out->text, in->file);
        if (!in->file || ferror(in->file))
            return bsk_fail(BSK_ESYSTEM, "%s: %s", in->paths[-1], strerror(errno));
        out->begins_inside_word = in->inside_word;
        in->inside_word = out->size > 0 && !isspace(out->text[out->size - 1]);
        if (out->size > 0) break;
        fclose(in->file);
        in->file = NULL;
    }
    return BSK_OK;
}

typedef struct {
    const char *url;
    bsk_pid counter;
    bool lost;
    piece in_hand; /* kept until it is counted */
} node;

typedef struct {
    reader input;
    node nodes[MAX_NODES];
    size_t node_count;
    uint64_t lines, words, bytes;
    bsk_caller customer;
} foreman_state;
BSK_MESSAGE(foreman_state);

/* What a lost node held comes first, then the files. */
static bsk_err next_piece(foreman_state *self, piece *out) {
    for (node *n = self->nodes; n < self->nodes + self->node_count; n++) {
        if (!n->lost || n->in_hand.size == 0) continue;
        *out = n->in_hand;
        n->in_hand.size = 0;
        return BSK_OK;
    }
    return read_piece(&self->input, out);
}

static bsk_err give_work(bsk_ctx *ctx, foreman_state *self, size_t index) {
    node *n = &self->nodes[index];
    bsk_err err = next_piece(self, &n->in_hand);
    if (err || n->in_hand.size == 0) return err;
    Words__Piece msg = WORDS__PIECE__INIT;
    msg.text = (ProtobufCBinaryData){n->in_hand.size, n->in_hand.text};
    msg.begins_inside_word = n->in_hand.begins_inside_word;
    return bsk_request(ctx, n->counter, BSK_MSG(Words__Piece, &msg), TIMEOUT_MS, index);
}

/* Keeps every node busy, and answers the customer when none is. */
static bsk_err carry_on(bsk_ctx *ctx, foreman_state *self) {
    size_t living = 0, busy = 0;
    for (size_t i = 0; i < self->node_count; i++) {
        node *n = &self->nodes[i];
        if (n->lost) continue;
        bsk_err err = n->in_hand.size ? BSK_OK : give_work(ctx, self, i);
        if (err) return bsk_refuse(ctx, self->customer, err);
        living++;
        busy += n->in_hand.size > 0;
    }
    if (!living) return bsk_refuse(ctx, self->customer, bsk_fail(BSK_EFAILED, "no node is left"));
    if (busy) return BSK_OK;
    Words__Count total = WORDS__COUNT__INIT;
    total.lines = self->lines;
    total.words = self->words;
    total.bytes = self->bytes;
    return bsk_answer(ctx, self->customer, BSK_MSG(Words__Count, &total));
}

static bsk_err on_order(bsk_ctx *ctx, foreman_state *self, const bsk_none *msg) {
    (void)msg;
    self->customer = bsk_defer(ctx);
    return carry_on(ctx, self);
}

static bsk_err on_count(bsk_ctx *ctx, foreman_state *self, const Words__Count *count) {
    self->nodes[bsk_tag(ctx)].in_hand.size = 0;
    self->lines += count->lines;
    self->words += count->words;
    self->bytes += count->bytes;
    return carry_on(ctx, self);
}

static bsk_err on_error(bsk_ctx *ctx, foreman_state *self, const bsk_error *error) {
    node *n = &self->nodes[bsk_tag(ctx)];
    n->lost = true;
    fprintf(stderr, "taking a piece back from %s: %s\n", n->url, error->text);
    return carry_on(ctx, self);
}

static bsk_err on_stopping(bsk_ctx *ctx, foreman_state *self, const bsk_stopping *msg) {
    (void)msg;
    if (self->input.file) fclose(self->input.file);
    for (size_t i = 0; i < self->node_count; i++) bsk_stop(ctx, self->nodes[i].counter);
    return BSK_OK;
}
BSK_ACTOR(foreman, foreman_state, (bsk_none, on_order), (Words__Count, on_count),
          (bsk_error, on_error), (bsk_stopping, on_stopping));

static bsk_err spawn_counters(bsk_runtime *rt, char *urls, foreman_state *plan) {
    bsk_net *net;
    bsk_err err = bsk_net_start(rt, NULL, &net);
    while (!err && urls) {
        if (plan->node_count == MAX_NODES) return bsk_fail(BSK_ETOOBIG, "too many nodes");
        node *n = &plan->nodes[plan->node_count++];
        n->url = strsep(&urls, ",");
        bsk_node id;
        err = bsk_net_connect(net, n->url, TIMEOUT_MS, &id);
        if (!err)
            err = bsk_spawn_on(rt, id, BSK_ZERO_STATE(counter), BSK_NO_MSG, NULL, TIMEOUT_MS,
                               &n->counter);
    }
    return err;
}

int main(int argc, char **argv) {
    if (argc < 3) {
        fputs("usage: word_count URL[,URL...] FILE...\n", stderr);
        return 2;
    }
    foreman_state plan = {.input.paths = argv + 2};
    bsk_spawn_options *reads_files = BSK_OPTIONS(bsk_spawn_options, .blocking = true);
    bsk_runtime *rt;
    bsk_pid pid;
    bsk_none order = {0};
    Words__Count *total = NULL;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = spawn_counters(rt, argv[1], &plan);
    if (!err) err = bsk_spawn(rt, BSK_STATE(foreman, &plan), BSK_NO_MSG, reads_files, &pid);
    if (!err)
        err = bsk_ask(rt, pid, BSK_MSG(bsk_none, &order), BSK_FOREVER,
                      BSK_OUT_NEW(Words__Count, &total));
    if (err) fprintf(stderr, "word_count: %s\n", bsk_detail());
    else printf("%" PRIu64 " %" PRIu64 " %" PRIu64 "\n", total->lines, total->words, total->bytes);
    bsk_release(total);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
