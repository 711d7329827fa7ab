/* The queue holds handles, not events: an event is made from its handle's state when it is taken.
 * So memory is bounded, and a closed handle leaves nothing behind. The descriptor is readable
 * exactly while the queue is not empty. A handle's lock is taken before the queue's. */
#include "bus/client/loop.h"

#include "base/list.h"
#include <busker/loop.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct bsk_loop {
    bsk_cond_lock lock;
    bsk_refs refs; /* the bus's, and one for each watched handle */
    const bsk_allocator *mem;
    int fd;
    bsk_handle_core *connection; /* stands for the bus's own, once that is watched */
    bsk_list queue;
    uint64_t round;
    /* The event last taken. It has copies of its texts, since its handle may be closed. */
    bsk_bus_event event;
    char address[BSK_ADDRESS_MAX + 1];
    bsk_error cause;
};

typedef enum { DISCONNECTED, CONNECTED, DENIED, REFUSED } connection_state;

typedef struct bsk_loop_entry {
    bsk_loop *loop;
    bsk_handle_core *core;
    /* Under the queue's lock: */
    bsk_item item;
    uint64_t round; /* of its last turn */
    /* Under the handle's lock: */
    bsk_bus_event blank; /* the handle and the user pointer */
    bool queued;
    connection_state told;
    bsk_error loss;   /* if it has a code, the connection that the program knows of has ended */
    bsk_error denial; /* if it has a code, it has been denied since it was last connected */
} loop_entry;

bsk_loop *bsk_loop_new(bsk_runtime *rt) {
    bsk_loop *loop = bsk_alloc(bsk_allocator_of(rt), sizeof *loop);
    if (!loop) return NULL;
    *loop = (bsk_loop){.refs = 1, .mem = bsk_allocator_of(rt), .fd = -1, .round = 1};
    bsk_cond_lock_init(&loop->lock);
    return loop;
}

static void unref(bsk_loop *loop) {
    if (bsk_refs_drop(&loop->refs)) bsk_free(loop->mem, loop);
}

void bsk_loop_close(bsk_loop *loop) {
    if (!loop) return;
    if (loop->connection) bsk_handle_close(loop->connection);
    bsk_cond_acquire(&loop->lock);
    if (loop->fd >= 0) close(loop->fd);
    loop->fd = -1;
    bsk_cond_release(&loop->lock);
    unref(loop);
}

static void wake_if_any(const bsk_loop *loop) {
    if (loop->fd >= 0 && loop->queue.first) eventfd_write(loop->fd, 1);
}

bsk_err bsk_bus_fd(bsk_bus *bus, int *out) {
    *out = -1;
    if (bsk_is_inherited(bus->rt)) return bsk_check_not_inherited(bus->rt);
    bsk_loop *loop = bus->loop;
    bsk_err err = BSK_OK;
    bsk_cond_acquire(&loop->lock);
    if (loop->fd < 0) {
        loop->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
        if (loop->fd < 0) err = bsk_system_failure("cannot make a descriptor", errno);
        wake_if_any(loop);
    }
    *out = loop->fd;
    bsk_cond_release(&loop->lock);
    return err;
}

static void set_queued(loop_entry *entry, bool queued) {
    if (entry->queued == queued) return;
    entry->queued = queued;
    bsk_loop *loop = entry->loop;
    bsk_cond_acquire(&loop->lock);
    if (queued) {
        bsk_list_append(&loop->queue, &entry->item);
        if (loop->queue.first == &entry->item) wake_if_any(loop);
    } else {
        bsk_list_remove(&loop->queue, &entry->item);
        if (loop->fd >= 0 && !loop->queue.first) eventfd_read(loop->fd, &(eventfd_t){0});
    }
    bsk_cond_release(&loop->lock);
}

/* The state to tell next. A loss comes first, even if the handle has reconnected since. */
static connection_state state_to_tell(const loop_entry *entry) {
    if (entry->loss.code) return DISCONNECTED;
    if (entry->core->refusal.code) return REFUSED;
    if (entry->core->connected) return CONNECTED;
    return entry->denial.code || entry->told == DENIED ? DENIED : DISCONNECTED;
}

void bsk_loop_update(bsk_handle_core *core) {
    loop_entry *entry = core->loop_entry;
    if (core->connected) entry->denial.code = BSK_OK;
    else if (core->obstacle.code == BSK_EDENIED) entry->denial = core->obstacle;
    if (entry->told == CONNECTED && !core->connected && !entry->loss.code)
        entry->loss = core->obstacle;
    set_queued(entry, state_to_tell(entry) != entry->told || core->ops->has_events(core));
}

void bsk_loop_unwatch(bsk_handle_core *core) {
    loop_entry *entry = core->loop_entry;
    set_queued(entry, false);
    core->loop_entry = NULL;
    unref(entry->loop);
    bsk_free(core->mem, entry);
}

static bsk_err add_entry(bsk_loop *loop, bsk_handle_core *core) {
    loop_entry *entry = bsk_alloc(core->mem, sizeof *entry);
    if (!entry) return bsk_no_memory();
    *entry = (loop_entry){.loop = loop, .core = core};
    bsk_refs_take(&loop->refs);
    core->loop_entry = entry;
    core->heard = true;
    return BSK_OK;
}

static bsk_err watch(bsk_bus *bus, bsk_handle_core *core, bsk_bus_event blank) {
    if (bsk_is_inherited(bus->rt)) return bsk_check_not_inherited(bus->rt);
    bsk_err err = BSK_OK;
    bsk_handle_lock(core);
    if (core->bus.loop != bus->loop || core->owner_wakeup)
        err = bsk_fail(BSK_EINVAL, "%s: the handle is attached, or belongs to another bus",
                       core->address);
    else if (!core->loop_entry) err = add_entry(bus->loop, core);
    if (!err) core->loop_entry->blank = blank;
    bsk_handle_unlock(core);
    return err;
}

bsk_err bsk_bus_watch_consumer(bsk_bus *bus, bsk_consumer *consumer, void *user) {
    return watch(bus, (bsk_handle_core *)consumer,
                 (bsk_bus_event){.consumer = consumer, .user = user});
}

bsk_err bsk_bus_watch_producer(bsk_bus *bus, bsk_producer *producer, void *user) {
    return watch(bus, (bsk_handle_core *)producer,
                 (bsk_bus_event){.producer = producer, .user = user});
}

static void set_reconnect(bsk_handle_core *core, bool on) {
    if (bsk_is_inherited(core->rt)) return;
    bsk_handle_lock(core);
    core->stays_disconnected = !on;
    if (on && !core->connected && core->wakeup) bsk_actor_event_signal(core->rt, core->wakeup);
    bsk_handle_unlock(core);
}

void bsk_consumer_set_reconnect(bsk_consumer *consumer, bool on) {
    set_reconnect((bsk_handle_core *)consumer, on);
}

void bsk_producer_set_reconnect(bsk_producer *producer, bool on) {
    set_reconnect((bsk_handle_core *)producer, on);
}

static bool has_no_events(const bsk_handle_core *core) {
    (void)core;
    return false;
}

static void destroy_nothing(bsk_handle_core *core) {
    (void)core;
}

/* Gives the loop's, or else makes that `made`, which may be NULL. */
static bsk_handle_core *connection_or(bsk_loop *loop, bsk_handle_core *made) {
    bsk_cond_acquire(&loop->lock);
    bsk_handle_core *connection = loop->connection = BSK_OR(loop->connection, made);
    bsk_cond_release(&loop->lock);
    return connection;
}

bsk_err bsk_bus_watch_connection(bsk_bus *bus, void *user) {
    static const bsk_handle_ops ops = {.has_events = has_no_events, .destroy = destroy_nothing};
    if (bsk_is_inherited(bus->rt)) return bsk_check_not_inherited(bus->rt);
    bsk_handle_core *connection = connection_or(bus->loop, NULL), *made;
    if (!connection) {
        bsk_err err = bsk_handle_new(bus, "", false, &ops, sizeof *made, &made);
        if (!err) err = bsk_handle_start(made, 0);
        if (err) return err;
        connection = connection_or(bus->loop, made);
        if (connection != made) bsk_handle_close(made); /* another thread was first */
    }
    return watch(bus, connection, (bsk_bus_event){.user = user});
}

/* Moves the first handle to the back, and gives a reference to it. NULL ends the round. */
static bsk_handle_core *next_turn(bsk_loop *loop) {
    bsk_handle_core *core = NULL;
    bsk_cond_acquire(&loop->lock);
    loop_entry *entry = BSK_OWNER(loop->queue.first, loop_entry, item);
    if (entry && entry->round != loop->round) {
        entry->round = loop->round;
        bsk_list_remove(&loop->queue, &entry->item);
        bsk_list_append(&loop->queue, &entry->item);
        core = entry->core;
        bsk_refs_take(&core->refs);
    } else {
        loop->round++;
        wake_if_any(loop); /* an edge-triggered loop needs a new edge for what is left */
    }
    bsk_cond_release(&loop->lock);
    return core;
}

static void take_connection_event(bsk_loop *loop, loop_entry *entry) {
    entry->told = state_to_tell(entry);
    switch (entry->told) {
    case CONNECTED: loop->event.kind = BSK_BUS_CONNECTED; break;
    case DISCONNECTED:
        loop->event.kind = BSK_BUS_DISCONNECTED;
        loop->cause = entry->loss;
        entry->loss.code = BSK_OK;
        break;
    case DENIED:
    case REFUSED:
        loop->event.kind = BSK_BUS_REFUSED;
        loop->event.retries = entry->told == DENIED;
        loop->cause = loop->event.retries ? entry->denial : entry->core->refusal;
        break;
    }
}

/* With the handle's lock held. False if another thread has closed or emptied the handle. */
static bool take_event(bsk_loop *loop, bsk_handle_core *core) {
    loop_entry *entry = core->loop_entry;
    if (!entry) return false;
    loop->event = entry->blank;
    loop->cause.code = BSK_OK;
    loop->cause.text[0] = '\0';
    if (state_to_tell(entry) != entry->told) take_connection_event(loop, entry);
    else if (core->ops->has_events(core)) loop->event.kind = BSK_BUS_READY;
    else return false;
    if (core->ops->told) core->ops->told(core, &loop->event);
    memcpy(loop->address, core->address, sizeof loop->address);
    loop->event.address = loop->address;
    loop->event.code = loop->cause.code;
    loop->event.reason = loop->cause.text;
    return true;
}

bsk_err bsk_bus_next_event(bsk_bus *bus, const bsk_bus_event **out) {
    *out = NULL;
    if (bsk_is_inherited(bus->rt)) return bsk_check_not_inherited(bus->rt);
    while (!*out) {
        bsk_handle_core *core = next_turn(bus->loop);
        if (!core) return bsk_fail(BSK_ETIMEOUT, "no more events in this round");
        bsk_handle_lock(core);
        if (take_event(bus->loop, core)) *out = &bus->loop->event;
        bsk_handle_unlock(core);
        bsk_handle_unref(core);
    }
    return BSK_OK;
}
