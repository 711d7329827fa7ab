/* What internal.h shows of the structs that core.h keeps to this folder. */
#include "actor/slots.h"

const bsk_allocator *bsk_allocator_of(bsk_runtime *rt) {
    return &rt->mem;
}

const bsk_runtime_options *bsk_options_of(bsk_runtime *rt) {
    return &rt->options;
}

int64_t bsk_wall_ns(const bsk_runtime *rt) {
    return rt->options.clock.wall_ns(rt->options.clock.user);
}

uint64_t bsk_random_number(bsk_runtime *rt) {
    return rt->options.random.next(rt->options.random.user);
}

uint64_t bsk_dead_letter_count(bsk_runtime *rt) {
    return atomic_load(&rt->dead_letters);
}

bool bsk_is_simulated(const bsk_runtime *rt) {
    return rt->scheduler->drive;
}

bool bsk_is_alive(bsk_runtime *rt, bsk_pid pid) {
    return bsk_find_actor(rt, pid.id);
}

bsk_actor *bsk_system_actor(bsk_runtime *rt) {
    return rt->system;
}

bsk_pid bsk_pid_of(bsk_actor *actor) {
    return (bsk_pid){actor->rt->node, (uint64_t)actor->index << 32 | BSK_PEEK(&actor->generation)};
}

void *bsk_state_of(bsk_actor *actor) {
    return actor->state;
}

bsk_ctx bsk_ctx_of(bsk_actor *actor) {
    bsk_thread_state *thread_state = bsk_this_thread.thread_state;
    if (thread_state && thread_state->rt != actor->rt) thread_state = NULL;
    return (bsk_ctx){actor->rt, actor, thread_state, NULL, bsk_pid_of(actor)};
}
