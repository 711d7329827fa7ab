/* Telling that a runtime was inherited through fork. The child has none of the runtime's threads,
 * may find its locks held for ever, and shares its descriptors with the parent. So a public call
 * checks before it takes a lock, and a destructor does nothing in the child. */
#ifndef BSK_ACTOR_FORK_H
#define BSK_ACTOR_FORK_H

#include <busker/runtime.h>
#include <sys/types.h>

typedef struct {
    bool *unforked; /* in a page that the kernel zeroes in a child, which saves a system call */
    pid_t pid;
} bsk_fork_guard;

bsk_err bsk_fork_guard_open(bsk_fork_guard *guard);
void bsk_fork_guard_close(bsk_fork_guard *guard);

bool bsk_is_inherited(const bsk_runtime *rt);

/* BSK_ECLOSED, naming the fork, if the runtime is inherited. */
bsk_err bsk_check_not_inherited(const bsk_runtime *rt);

/* That check, and then bsk_may_block. */
bsk_err bsk_may_call(const bsk_runtime *rt, int64_t timeout_ms);

#endif
