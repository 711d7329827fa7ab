/* The probe as a recorder. probe_control.c has the means to drive it. */
#include "support/probe_parts.h"

#include <busker/node.h>
#include <busker/producer.h>
#include <busker/timer.h>
#include <inttypes.h>
#include <stdio.h>

enum { UNREAD_MAX = 2048, WORDS_MAX = 900 };

struct probe_journal {
    atomic_bool hooks;
    atomic_bool started;
    atomic_size_t written; /* by the actor */
    atomic_size_t read;    /* by the test */
    atomic_bool overflowed;
    record ring[UNREAD_MAX];
};

static size_t int_size(const void *value) {
    (void)value;
    return sizeof(int);
}

static void int_encode(const void *value, uint8_t *out) {
    memcpy(out, value, sizeof(int));
}

static bsk_err int_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)allocator;
    if (wire.size != sizeof(int)) return bsk_fail(BSK_EBADMSG, "not an int");
    memcpy(value, wire.data, sizeof(int));
    return BSK_OK;
}

#define INT_MESSAGE(T)                                                                 \
    static const bsk_codec T##_codec = {"test." #T, int_size, int_encode, int_decode}; \
    BSK_MESSAGE(T, .codec = &T##_codec)
INT_MESSAGE(note);
INT_MESSAGE(query);
INT_MESSAGE(riddle);
INT_MESSAGE(fault);
INT_MESSAGE(stray);
BSK_MESSAGE(tug);

typedef struct {
    struct probe_journal *journal;
} recorder;
static BSK_MESSAGE(recorder);

BSK_PRINTF(4, 5)
static bsk_err keep(bsk_ctx *ctx, recorder *self, record entry, const char *format, ...) {
    static atomic_long order;
    struct probe_journal *journal = self->journal;
    va_list args;
    va_start(args, format);
    size_t used = (size_t)vsnprintf(entry.word, sizeof entry.word, format, args);
    va_end(args);
    if (bsk_tag(ctx))
        (void)snprintf(entry.word + used, sizeof entry.word - used, "#%" PRIu64, bsk_tag(ctx));
    entry.order = ++order;
    entry.at_ms = bsk_now_ms(ctx);
    entry.sender = bsk_sender(ctx);
    if (journal->written - journal->read == UNREAD_MAX) {
        journal->overflowed = true;
        return BSK_OK;
    }
    journal->ring[journal->written % UNREAD_MAX] = entry;
    journal->written++;
    return BSK_OK;
}

static record about(bsk_pid pid, bsk_err code, const char *text) {
    record entry = {.pid = pid, .code = code};
    (void)snprintf(entry.text, sizeof entry.text, "%s", text);
    return entry;
}

static const char *end_word(bsk_end reason) {
    static const char *const words[] = {"stopped", "poisoned", "finished",   "parent",
                                        "failed",  "absent",   "unreachable"};
    return (size_t)reason < COUNT_OF(words) ? words[reason] : "?";
}

static bsk_err on_started(bsk_ctx *ctx, recorder *self, const bsk_started *msg) {
    if (self->journal->hooks) keep(ctx, self, (record){0}, "started(%" PRIu32 ")", msg->restarts);
    self->journal->started = true;
    return BSK_OK;
}

static bsk_err on_stopping(bsk_ctx *ctx, recorder *self, const bsk_stopping *msg) {
    if (!self->journal->hooks) return BSK_OK;
    return keep(ctx, self, (record){0}, "%s(%s)", msg->restarting ? "restarting" : "stopping",
                end_word(msg->reason));
}

static bsk_err on_note(bsk_ctx *ctx, recorder *self, const note *msg) {
    return keep(ctx, self, (record){0}, "%d", msg->value);
}

static bsk_err on_query(bsk_ctx *ctx, recorder *self, const query *msg) {
    bsk_err err = bsk_reply(ctx, NOTE(msg->value));
    return keep(ctx, self, (record){.code = err}, "query(%d)", msg->value);
}

static bsk_err on_riddle(bsk_ctx *ctx, recorder *self, const riddle *msg) {
    return keep(ctx, self, (record){.caller = bsk_defer(ctx)}, "riddle(%d)", msg->value);
}

static bsk_err on_fault(bsk_ctx *ctx, recorder *self, const fault *msg) {
    keep(ctx, self, (record){0}, "fault");
    return bsk_fail((bsk_err)msg->value, FAULT_TEXT);
}

static bsk_err on_tug(bsk_ctx *ctx, recorder *self, const tug *msg) {
    (void)self;
    if (msg->leash) leash_obey(msg->leash, ctx);
    return BSK_OK;
}

static bsk_err on_dead_letter(bsk_ctx *ctx, recorder *self, const bsk_dead_letter *msg) {
    record entry = about(msg->to, msg->reason, msg->type);
    entry.from = msg->from;
    const note *lost = BSK_AS(note, msg->msg);
    if (!lost) return keep(ctx, self, entry, "dead(%s)", code_name(msg->reason));
    return keep(ctx, self, entry, "dead(%s,%d)", code_name(msg->reason), lost->value);
}

static bsk_err on_other(bsk_ctx *ctx, recorder *self, const bsk_any *msg) {
    const bsk_error *error = BSK_AS(bsk_error, *msg);
    const bsk_down *down = BSK_AS(bsk_down, *msg);
    const bsk_room *room = BSK_AS(bsk_room, *msg);
    const bsk_found *found = BSK_AS(bsk_found, *msg);
    const bsk_outcome *outcome = BSK_AS(bsk_outcome, *msg);
    if (error)
        return keep(ctx, self, about(error->target, error->code, error->text), "error(%s)",
                    code_name(error->code));
    if (down)
        return keep(ctx, self, about(down->pid, down->code, down->text), "down(%s)",
                    end_word(down->reason));
    if (room) return keep(ctx, self, (record){.pid = room->pid}, "room");
    if (found) return keep(ctx, self, (record){.pid = found->pid}, "found");
    if (outcome)
        return keep(ctx, self, (record){0}, "outcome(%s)", bsk_outcome_name(outcome->kind));
    if (BSK_AS(bsk_fd_ready, *msg)) return keep(ctx, self, (record){0}, "fd");
    return keep(ctx, self, about(BSK_NO_PID, BSK_OK, msg->type->name), "other");
}

BSK_ACTOR(probe_actor, recorder, (bsk_started, on_started), (bsk_stopping, on_stopping),
          (note, on_note), (query, on_query), (riddle, on_riddle), (fault, on_fault), (tug, on_tug),
          (bsk_dead_letter, on_dead_letter), (bsk_found, NULL), (bsk_any, on_other));

probe *probe_unspawned(world *w, bsk_runtime *rt) {
    probe *p = world_alloc(w, sizeof *p, NULL);
    *p = (probe){w, rt, BSK_NO_PID, world_alloc(w, sizeof *p->journal, NULL), leash_new(w)};
    return with_hooks(p);
}

bsk_state probe_state(probe *p) {
    recorder *first = world_alloc(p->world, sizeof *first, NULL);
    first->journal = p->journal;
    return BSK_STATE(probe_actor, first);
}

probe *with_hooks(probe *p) {
    p->journal->hooks = true;
    return p;
}

typedef struct {
    bsk_state state;
    const bsk_spawn_options *options;
    bsk_pid *out;
} birth;

static bsk_err give_birth(bsk_ctx *ctx, void *arg) {
    birth *b = arg;
    return bsk_spawn(ctx, b->state, BSK_NO_MSG, b->options, b->out);
}

static probe *spawn(world *w, bsk_runtime *rt, probe *parent, const bsk_spawn_options *options) {
    probe *p = probe_unspawned(w, rt);
    p->journal->hooks = false;
    birth b = {probe_state(p), options, &p->pid};
    assert_ok(parent ? probe_run(parent, give_birth, &b) : give_birth(bsk_outside(rt), &b));
    WAIT_UNTIL(w, p->journal->started);
    return p;
}

probe *probe_new(world *w, bsk_runtime *rt, const bsk_spawn_options *options) {
    return spawn(w, rt, NULL, options);
}

probe *probe_child(probe *parent, const bsk_spawn_options *options) {
    return spawn(parent->world, parent->rt, parent, options);
}

size_t probe_unread(probe *p) {
    if (p->journal->overflowed) fail_at(HERE, "a probe keeps only %d unread records", UNREAD_MAX);
    return p->journal->written - p->journal->read;
}

record probe_next(probe *p) {
    WAIT_UNTIL(p->world, probe_unread(p) > 0);
    record next = p->journal->ring[p->journal->read % UNREAD_MAX];
    p->journal->read++;
    return next;
}

static size_t count_words(const char *words) {
    size_t count = *words != '\0';
    for (; *words; words++) count += *words == ' ';
    return count;
}

record probe_expect(source_line at, probe *p, const char *words, bool only) {
    size_t wanted = count_words(words);
    world_deadline deadline = world_deadline_from_now(p->world);
    while (probe_unread(p) < wanted && world_advance(p->world, deadline)) {
    }
    if (only) world_settle(p->world);

    char got[WORDS_MAX + sizeof(record)] = "";
    size_t used = 0;
    record last = {0};
    for (size_t i = 0; (only || i < wanted) && probe_unread(p) && used < WORDS_MAX; i++) {
        last = probe_next(p);
        used += (size_t)snprintf(got + used, sizeof got - used, "%s%s", i ? " " : "", last.word);
    }
    if (strcmp(got, words) != 0) fail_at(at, "expected \"%s\"\n but got \"%s\"", words, got);
    return last;
}
