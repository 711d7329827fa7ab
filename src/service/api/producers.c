#include "producers.h"

#include "base/options.h"

#include <stdlib.h>

enum { IDLE_MS = 30000, MOST_IDLE = 1024, BYTES_BESIDE_MESSAGE = 64 };

struct shared_producer {
    bsk_entry entry;
    api_watcher watcher;
    api_timer idle_timer;
    bsk_item idle;
    api_server *server;
    bsk_producer *producer;
    bsk_list users;
    producer_user *turn; /* the first that has more to publish, or NULL */
    uint64_t published;
    bool connected;
    char key[]; /* the sender, a NUL and the address */
};

static void end_idleness(shared_producer *self) {
    api_server *server = self->server;
    if (!bsk_list_has(&server->idle_producers, &self->idle)) return;
    bsk_list_remove(&server->idle_producers, &self->idle);
    server->idle_producer_count--;
    api_timer_set(server, &self->idle_timer, BSK_FOREVER);
}

static void release_bytes(producer_user *user) {
    user->shared->server->unsettled_bytes -= user->bytes;
    user->bytes = 0;
}

static void remove_user(producer_user *user) {
    release_bytes(user);
    bsk_list_remove(&user->shared->users, &user->item);
    user->shared = NULL;
}

/* An orphan takes the place of a user who has left, until that one's messages are settled. */
static void free_orphan(producer_user *orphan) {
    remove_user(orphan);
    free(orphan);
}

static void on_orphan_settled(producer_user *orphan, const bsk_outcome *outcome, uint64_t index,
                              uint64_t count) {
    (void)outcome, (void)index, (void)count;
    if (!orphan->unsettled) free_orphan(orphan);
}

static void add_orphan(producer_user *leaving) {
    producer_user *orphan = malloc(sizeof *orphan);
    if (!orphan) return;
    *orphan = *leaving;
    orphan->settled = on_orphan_settled; /* its turn to send is over */
    leaving->bytes = 0;
    bsk_list_insert(&leaving->shared->users, &leaving->item, &orphan->item);
}

static void close_producer(shared_producer *self) {
    BSK_FOR_EACH (producer_user, orphan, &self->users, item) free_orphan(orphan);
    end_idleness(self);
    bsk_table_remove(&self->server->producers, NULL, &self->entry);
    bsk_producer_abandon(self->producer);
    free(self);
}

static void on_idle_timer(api_timer *timer) {
    close_producer(BSK_CONTAINER(timer, shared_producer, idle_timer));
}

/* It stays open for orphans, since closing would withdraw their jobs. Only timers close idle
 * producers, so that none goes away under its own callbacks. One that reconnected would make a
 * stream anew that an operator has just removed. */
static void note_if_idle(shared_producer *self) {
    api_server *server = self->server;
    if (self->users.first || bsk_list_has(&server->idle_producers, &self->idle)) return;
    bsk_producer_set_reconnect(self->producer, false);
    bsk_list_append(&server->idle_producers, &self->idle);
    api_timer_set(server, &self->idle_timer, IDLE_MS);
    if (++server->idle_producer_count <= MOST_IDLE) return;
    shared_producer *oldest = BSK_OWNER(server->idle_producers.first, shared_producer, idle);
    bsk_list_remove(&server->idle_producers, &oldest->idle);
    bsk_list_append(&server->idle_producers, &oldest->idle);
    api_timer_set(server, &oldest->idle_timer, 0);
}

static producer_user *user_at(const bsk_item *item) {
    return BSK_OWNER(item, producer_user, item);
}

/* Nothing is published while there is no session. So a request that times out meanwhile knows that
 * its messages were not taken. */
static void send_in_turn(shared_producer *self) {
    while (self->connected && self->turn) {
        producer_user *user = self->turn;
        if (!user->send(user)) return;
        if (self->turn == user) self->turn = user_at(user->item.next);
    }
}

static void hand_out(shared_producer *self, const bsk_outcome *outcome) {
    uint64_t end = outcome->first + outcome->count;
    BSK_FOR_EACH (producer_user, user, &self->users, item) {
        if (user->count && user->first >= end) break;
        uint64_t from = BSK_MAX(user->first, outcome->first);
        uint64_t to = BSK_MIN(user->first + user->count, end);
        if (from >= to) continue;
        user->unsettled -= to - from;
        if (!user->unsettled) release_bytes(user);
        user->settled(user, outcome, from - user->first, to - from);
    }
}

static void take_outcomes(shared_producer *self) {
    for (const bsk_outcome *outcome; !bsk_next_outcome(self->producer, 0, &outcome);)
        hand_out(self, outcome);
}

static void on_event(api_watcher *watcher, const bsk_bus_event *event) {
    shared_producer *self = BSK_CONTAINER(watcher, shared_producer, watcher);
    if (event->kind != BSK_BUS_READY) self->connected = event->kind == BSK_BUS_CONNECTED;
    take_outcomes(self);
    if (event->kind == BSK_BUS_REFUSED) {
        BSK_FOR_EACH (producer_user, user, &self->users, item)
            if (user->settled != on_orphan_settled)
                user->refused(user, bsk_fail(event->code, "%s: %s", event->address, event->reason));
        close_producer(self);
        return;
    }
    send_in_turn(self);
    note_if_idle(self);
}

static bsk_err open_producer(api_server *server, bsk_bytes key, shared_producer **out) {
    shared_producer *self = malloc(sizeof *self + key.size);
    if (!self) return bsk_no_memory();
    *self = (shared_producer){
        .watcher = {on_event}, .idle_timer.fire = on_idle_timer, .server = server};
    memcpy(self->key, key.data, key.size);
    bsk_table_add(&server->producers, NULL, &self->entry, (bsk_bytes){self->key, key.size});
    const char *sender = self->key, *address = sender + strlen(sender) + 1;
    bsk_err err = bsk_producer_open(
        server->bus, address, BSK_OPTIONS(bsk_producer_options, .sender = *sender ? sender : NULL),
        0, &self->producer);
    if (!err) err = bsk_bus_watch_producer(server->bus, self->producer, &self->watcher);
    if (err) close_producer(self);
    else *out = self;
    return err;
}

bsk_err producer_join(api_server *server, const char *sender, const char *address,
                      producer_user *user) {
    char text[CALLER_NAME_MAX + 1 + 256]; /* the address has been checked */
    char *end = stpcpy(stpcpy(text, sender) + 1, address) + 1;
    bsk_bytes key = {text, (size_t)(end - text)};
    shared_producer *self = BSK_TABLE_FIND(&server->producers, key, shared_producer);
    bsk_err err = self ? BSK_OK : open_producer(server, key, &self);
    if (err) return err;
    if (!self->users.first) bsk_producer_set_reconnect(self->producer, true);
    end_idleness(self);
    user->shared = self;
    bsk_list_append(&self->users, &user->item);
    if (self->turn) return BSK_OK;
    self->turn = user;
    send_in_turn(self);
    return BSK_OK;
}

void producer_leave(producer_user *user) {
    shared_producer *self = user->shared;
    if (!self) return;
    if (self->turn == user) self->turn = user_at(user->item.next);
    if (user->unsettled) add_orphan(user);
    remove_user(user);
    note_if_idle(self);
}

static size_t size_of(bsk_bytes payload, const bsk_publish_options *options) {
    size_t size =
        BYTES_BESIDE_MESSAGE + payload.size + options->key.size + bsk_text(options->type).size;
    for (size_t i = 0; i < options->header_count; i++)
        size += options->headers[i].name.size + options->headers[i].value.size;
    return size;
}

bsk_err producer_publish(producer_user *user, bsk_bytes payload,
                         const bsk_publish_options *options) {
    shared_producer *self = user->shared;
    bsk_err err = bsk_publish(self->producer, payload, options, 0);
    if (err) return err;
    if (!user->count++) user->first = self->published;
    self->published++;
    user->unsettled++;
    size_t size = size_of(payload, options);
    user->bytes += size;
    self->server->unsettled_bytes += size;
    return BSK_OK;
}

void producers_close(api_server *server) {
    BSK_FOR_EACH (shared_producer, each, &server->producers.entries, entry.order)
        close_producer(each);
}
