#include "base/sync.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/options.h"
#include <signal.h>

enum { LEAST_STACK_BYTES = 2 << 20 };

void bsk_mutex_init(pthread_mutex_t *mutex) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
#ifdef __GLIBC__ /* musl has no such type, since all its mutexes spin first */
    pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
#endif
    pthread_mutex_init(mutex, &attributes);
}

void bsk_condition_init(pthread_cond_t *condition) {
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
}

void bsk_condition_wait_ns(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t ns) {
    int64_t until = bsk_real_ns() + BSK_MIN(ns, 3600 * BSK_SECOND_NS);
    struct timespec at = {(time_t)(until / BSK_SECOND_NS), (long)(until % BSK_SECOND_NS)};
    pthread_cond_timedwait(condition, mutex, &at);
}

/* musl gives a thread 128 KiB of stack, which a handler written for glibc may overflow. */
static int create_with_stack(pthread_t *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    size_t size = 0;
    pthread_attr_init(&attributes);
    pthread_attr_getstacksize(&attributes, &size);
    if (size < LEAST_STACK_BYTES) pthread_attr_setstacksize(&attributes, LEAST_STACK_BYTES);
    int failure = pthread_create(thread, &attributes, run, argument);
    pthread_attr_destroy(&attributes);
    return failure;
}

bsk_err bsk_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
                         void *argument) {
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGPROF};
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    int failure = create_with_stack(thread, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) return bsk_system_failure("cannot start a thread", failure);
    pthread_setname_np(*thread, name);
    return BSK_OK;
}

uint32_t bsk_core_count(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) == 0 ? (uint32_t)CPU_COUNT(&cores) : 1;
}
