/* The API's state and its event loop. Only its thread touches these, unless a comment says
 * otherwise. */
#ifndef SERVICE_API_SERVER_H
#define SERVICE_API_SERVER_H

#include "api.h"
#include "base/buffer.h"
#include "base/heap.h"
#include "base/table.h"
#include "service/http/address.h"

#include <busker/actor.h>
#include <busker/loop.h>

/* These three live inside whatever they call back. */
typedef struct api_timer {
    bsk_due due;
    void (*fire)(struct api_timer *timer);
} api_timer;

typedef struct api_watcher {
    void (*on_event)(struct api_watcher *watcher, const bsk_bus_event *event);
} api_watcher;

typedef struct api_task {
    bsk_item item;
    void (*run)(struct api_task *task);
} api_task;

typedef enum { API_SERVING, API_DRAINING, API_CLOSING } api_phase;

struct api_server {
    const api_settings *given;
    api_broker broker;
    url_text url;
    int listener; /* until the daemon has it */
    bsk_buffer cert, key;
    char last_complaint[256]; /* of libmicrohttpd */

    bsk_bus *bus;
    bsk_pid lease_receiver;
    size_t awaited_tasks; /* that actors have yet to post */
    struct MHD_Daemon *daemon;
    pthread_t thread;
    bool has_thread;
    int wake_fd, hang_up_fd;
    int64_t now_ms;
    bsk_heap timers;
    api_phase phase;

    pthread_mutex_t lock; /* any thread: guards the next three, and changes of `phase` */
    bsk_list tasks;
    api_phase wanted_phase;
    bool tokens_changed;
    pthread_cond_t phase_changed;

    bsk_list requests;
    size_t body_bytes; /* that those hold */
    bsk_table producers;
    size_t unsettled_bytes; /* that those hold */
    bsk_list idle_producers;
    size_t idle_producer_count;
    bsk_table worker_pools, leases;
    bsk_list workers;
    size_t worker_count, leased_bytes;
};

/* In loop.c. */

void *api_loop(void *server);

/* Replaces any earlier time. BSK_FOREVER only cancels. */
void api_timer_set(api_server *self, api_timer *timer, int64_t after_ms);

/* Has the API's thread run the task. Threads: any. */
void api_post(api_server *self, api_task *task);
void api_run_tasks(api_server *self);

/* Starts an actor that will post exactly one task, which must lower `awaited_tasks`. */
bsk_err api_spawn(api_server *self, bsk_state state, bool blocking);

/* In http.c. */

/* It takes the listener. */
bsk_err api_http_start(api_server *self);

#endif
