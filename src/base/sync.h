/* The small tools of threads: reference counts, a spin lock, and starting and parking. */
#ifndef BSK_BASE_SYNC_H
#define BSK_BASE_SYNC_H

#include <busker/error.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

/* A relaxed load and store, for a value that orders no other memory. */
#define BSK_PEEK(atomic) atomic_load_explicit(atomic, memory_order_relaxed)
#define BSK_POKE(atomic, value) atomic_store_explicit(atomic, value, memory_order_relaxed)

typedef atomic_uint bsk_refs;

static inline void bsk_refs_take(bsk_refs *refs) {
    atomic_fetch_add_explicit(refs, 1, memory_order_relaxed);
}

/* True for the last holder. Release: our reads end before the count drops. Acquire: the last
 * holder frees after every other holder's release. */
static inline bool bsk_refs_drop(bsk_refs *refs) {
    return atomic_fetch_sub_explicit(refs, 1, memory_order_acq_rel) == 1;
}

/* A one-byte lock for a few instructions' work. It yields, in case its holder has no core. */
typedef atomic_bool bsk_spin;

static inline void bsk_spin_lock(bsk_spin *lock) {
    while (atomic_exchange_explicit(lock, true, memory_order_acquire))
        for (unsigned spins = 0; BSK_PEEK(lock); spins++)
            if (spins > 200) sched_yield();
}

static inline void bsk_spin_unlock(bsk_spin *lock) {
    atomic_store_explicit(lock, false, memory_order_release);
}

/* A mutex that spins briefly before it sleeps. Like conditions, it needs no destroying on Linux. */
void bsk_mutex_init(pthread_mutex_t *mutex);
void bsk_condition_init(pthread_cond_t *condition);
void bsk_condition_wait_ns(pthread_cond_t *condition, pthread_mutex_t *mutex, int64_t ns);

/* Starts a thread that leaves the program's signals to the program's own threads. */
bsk_err bsk_thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument);

uint32_t bsk_core_count(void);

#endif
