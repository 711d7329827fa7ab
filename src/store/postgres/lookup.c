/* getaddrinfo cannot be interrupted, so it runs on a thread that is left behind if it is late. */
#include "store/postgres/lookup.h"

#include "base/clock.h"
#include "base/memory.h"
#include "base/sync.h"
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>

/* From malloc, since it may outlive the store and its allocator. */
typedef struct {
    bsk_refs refs;
    pthread_mutex_t lock;
    pthread_cond_t finished;
    bool done;
    int status;
    char name[256];
    bsk_pg_addresses found;
} lookup;

static int resolve(const char *name, int flags, bsk_pg_addresses *out) {
    struct addrinfo hints = {.ai_flags = flags, .ai_socktype = SOCK_STREAM}, *list;
    out->count = 0;
    int status = getaddrinfo(name, NULL, &hints, &list);
    if (status) return status;
    for (struct addrinfo *at = list; at && out->count < BSK_COUNT_OF(out->items); at = at->ai_next)
        out->count += getnameinfo(at->ai_addr, at->ai_addrlen, out->items[out->count],
                                  sizeof *out->items, NULL, 0, NI_NUMERICHOST) == 0;
    freeaddrinfo(list);
    return out->count ? 0 : EAI_NONAME;
}

static void *run(void *user) {
    lookup *job = user;
    job->status = resolve(job->name, 0, &job->found);
    pthread_mutex_lock(&job->lock);
    job->done = true;
    pthread_cond_signal(&job->finished);
    pthread_mutex_unlock(&job->lock);
    if (bsk_refs_drop(&job->refs)) free(job);
    return NULL;
}

static bool await(lookup *job, int64_t deadline_ns) {
    pthread_mutex_lock(&job->lock);
    for (int64_t left; !job->done && (left = deadline_ns - bsk_real_ns()) > 0;)
        bsk_condition_wait_ns(&job->finished, &job->lock, left);
    bool done = job->done;
    pthread_mutex_unlock(&job->lock);
    return done;
}

bsk_err bsk_pg_look_up(const char *name, int64_t deadline_ns, bsk_pg_addresses *out) {
    if (resolve(name, AI_NUMERICHOST, out) == 0) return BSK_OK;
    lookup *job = malloc(sizeof *job);
    if (!job) return bsk_no_memory();
    *job = (lookup){.refs = 2};
    snprintf(job->name, sizeof job->name, "%s", name);
    bsk_mutex_init(&job->lock);
    bsk_condition_init(&job->finished);
    pthread_t thread;
    bsk_err err = bsk_thread_start(&thread, "busker-lookup", run, job);
    if (err) {
        free(job);
        return err;
    }
    bool done = await(job, deadline_ns);
    if (done) pthread_join(thread, NULL);
    else pthread_detach(thread);
    if (done && !job->status) *out = job->found;
    else
        err = bsk_fail(BSK_EUNREACHABLE, "cannot look up %s: %s", name,
                       done ? gai_strerror(job->status) : "no answer in time");
    if (bsk_refs_drop(&job->refs)) free(job);
    return err;
}
