/* An actor that records what it gets, and does as the test tells it.
 *
 * Each record is a word, and a test compares words: expect(p, "1 2 down(stopped)").
 *
 *     5                 a note               error(ENOACTOR)    a bsk_error
 *     query(5)          answered with a note down(stopped)      a bsk_down
 *     riddle(5)         left unanswered      dead(ECLOSED,5)    a dead letter, and its note
 *     fault             it failed, as told   room, found, fd    those notices
 *     started(0)        the start hook       other              anything else in the catch-all
 *     outcome(acked)    a bsk_outcome
 *     stopping(failed), restarting(failed)   the stop hook
 *
 * The end of a request has its tag after it: 5#1, error(ETIMEOUT)#2. */
#ifndef SUPPORT_PROBE_H
#define SUPPORT_PROBE_H

#include "support/world.h"

#include <busker/actor.h>
#include <busker/ask.h>
#include <busker/inspect.h>
#include <busker/lifecycle.h>

/* These can all cross between nodes. */
typedef struct {
    int value;
} note, query, riddle, fault, stray; /* a fault's value is the code; no probe accepts a stray */
BSK_EXTERN_MESSAGE(note);
BSK_EXTERN_MESSAGE(query);
BSK_EXTERN_MESSAGE(riddle);
BSK_EXTERN_MESSAGE(fault);
BSK_EXTERN_MESSAGE(stray);
#define NOTE(n) BSK_MSG(note, &(note){n})
#define QUERY(n) BSK_MSG(query, &(query){n})
#define RIDDLE(n) BSK_MSG(riddle, &(riddle){n})
#define FAULT(code) BSK_MSG(fault, &(fault){code})
#define STRAY BSK_MSG(stray, &(stray){0})
#define FAULT_TEXT "told to fail"

typedef struct {
    char word[48];
    long order; /* among the records of all probes */
    int64_t at_ms;
    bsk_pid sender;
    bsk_pid pid;             /* the one that an error, notice or dead letter is about */
    bsk_pid from;            /* of a dead letter */
    bsk_err code;            /* of an error, a Down or a dead letter */
    bsk_caller caller;       /* of a riddle */
    char text[BSK_TEXT_MAX]; /* of an error or a Down; a dead letter's type */
} record;

typedef struct {
    world *world;
    bsk_runtime *rt;
    bsk_pid pid;
    struct probe_journal *journal;
    struct probe_leash *leash;
} probe;

/* The world owns probes. `options` may be NULL. */
probe *probe_new(world *w, bsk_runtime *rt, const bsk_spawn_options *options);
probe *probe_child(probe *parent, const bsk_spawn_options *options);

/* One that subscribes to its runtime's dead letters. */
probe *probe_dead_letters(world *w, bsk_runtime *rt);

/* From here on it records its hooks too. Its first start hook has run by then. Returns p. */
probe *with_hooks(probe *p);

/* For tests that do the spawning: a probe with no actor yet, which records its hooks. */
probe *probe_unspawned(world *w, bsk_runtime *rt);
bsk_state probe_state(probe *p);

/* Waits for these to be the next records, and returns the last. The second form then makes sure
 * that no more follow. */
#define expect(p, words) probe_expect(HERE, p, words, false)
#define expect_only(p, words) probe_expect(HERE, p, words, true)
#define expect_nothing(p) probe_expect(HERE, p, "", true)
record probe_expect(source_line at, probe *p, const char *words, bool only);

/* Waits for the next record, whatever it is. */
record probe_next(probe *p);
size_t probe_unread(probe *p);

/* Keeps the probe inside a handler, so that its mail queues. On real threads this takes
 * a worker. */
void probe_hold(probe *p);
void probe_release(probe *p);

/* Fills a held probe's mailbox with mail that it does not record. Returns how much fitted. */
int probe_fill(probe *p);

/* Runs `act` in a handler of the probe's, the holding one if it is held, and returns its result
 * and detail. A failure does not fail the probe. */
bsk_err probe_run(probe *p, bsk_err (*act)(bsk_ctx *ctx, void *arg), void *arg);

/* The library's calls, made by the probe. */
bsk_err probe_send(probe *p, bsk_pid to, bsk_msg msg);
bsk_err probe_request(probe *p, bsk_pid to, bsk_msg msg, int64_t timeout_ms, uint64_t tag);
bsk_err probe_answer(probe *p, bsk_caller caller, bsk_msg msg);
bsk_err probe_notify_room(probe *p, bsk_pid pid);
bsk_err probe_unwatch(probe *p, bsk_pid pid);
bsk_err probe_watch(probe *p, bsk_pid pid);

/* Any call of that shape, such as bsk_stop. */
bsk_err probe_call(probe *p, bsk_err (*call)(bsk_ctx *ctx, bsk_pid pid), bsk_pid pid);

/* A new probe in w->rt that watches pid. */
probe *probe_watching(world *w, bsk_pid pid);

/* The PID of an actor of that runtime which has come and gone. */
bsk_pid departed_pid(world *w, bsk_runtime *rt);

uint64_t dead_letter_count(bsk_runtime *rt);

#endif
