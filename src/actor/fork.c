#include "actor/fork.h"

#include "actor/core.h"
#include <sys/mman.h>
#include <unistd.h>

bsk_err bsk_fork_guard_open(bsk_fork_guard *guard) {
    bool *page =
        mmap(NULL, sizeof *page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED) return bsk_no_memory();
    /* Linux before 4.14 refuses. The flag then stays false, and every check compares the pid. */
    *page = madvise(page, sizeof *page, MADV_WIPEONFORK) == 0;
    *guard = (bsk_fork_guard){page, *page ? 0 : getpid()};
    return BSK_OK;
}

void bsk_fork_guard_close(bsk_fork_guard *guard) {
    if (guard->unforked) munmap(guard->unforked, sizeof *guard->unforked);
}

bool bsk_is_inherited(const bsk_runtime *rt) {
    return !*rt->fork_guard.unforked && getpid() != rt->fork_guard.pid;
}

bsk_err bsk_check_not_inherited(const bsk_runtime *rt) {
    if (!bsk_is_inherited(rt)) return BSK_OK;
    return bsk_fail(BSK_ECLOSED, "this was opened before a fork, and belongs to the parent: "
                                 "the child must open its own");
}

bsk_err bsk_may_call(const bsk_runtime *rt, int64_t timeout_ms) {
    bsk_err err = bsk_check_not_inherited(rt);
    return err ? err : bsk_may_block(timeout_ms);
}
