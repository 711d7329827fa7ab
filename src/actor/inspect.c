/* Listing actors, and the runtime's counts. */
#include <busker/inspect.h>

#include "actor/slots.h"
#include "actor/spawn.h"

/* The actor's name is copied, so that the visit needs no lock. */
static bool describe(bsk_actor *actor, bsk_actor_info *info, char name[static BSK_NAME_MAX + 1]) {
    bsk_spin_lock(&actor->lock);
    bool lives = atomic_load_explicit(&actor->generation, memory_order_acquire) & 1;
    if (lives) {
        *info = (bsk_actor_info){.pid = bsk_pid_of(actor),
                                 .parent = bsk_parent_of(actor),
                                 .type = actor->type->name,
                                 .queued = bsk_mailbox_length(&actor->mailbox)};
        if (actor->extras && actor->extras->name && !(actor->traits & BSK_TRAIT_SECRET_NAME)) {
            bsk_copy_line(name, BSK_NAME_MAX + 1, bsk_text(actor->extras->name));
            info->name = name;
        }
    }
    bsk_spin_unlock(&actor->lock);
    return lives;
}

void(bsk_list_actors)(bsk_ctx *from, void (*visit)(void *user, const bsk_actor_info *actor),
                      void *user) {
    uint32_t count = bsk_slot_count(from->rt);
    for (uint32_t index = 0; index < count; index++) {
        bsk_actor_info info;
        char name[BSK_NAME_MAX + 1];
        if (describe(bsk_slot_at(from->rt, index), &info, name)) visit(user, &info);
    }
}

bsk_err(bsk_runtime_get_stats)(bsk_ctx *from, bsk_runtime_stats *out) {
    bsk_runtime_stats stats = {.dead_letters = atomic_load(&from->rt->dead_letters),
                               .dead_letters_missed = atomic_load(&from->rt->dead_letters_missed)};
    return BSK_WRITE_SIZED(out, &stats);
}
