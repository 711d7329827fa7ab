#include "cluster/membership.h"

#include "actor/internal.h"
#include "base/buffer.h"
#include "cluster/lease_renewer.h"
#include "cluster/member_changes.h"
#include "net/net.h"

enum { RENEWALS_PER_LEASE = 10, LONGEST_PAUSE_MS = 500, REFRESH_MS = 1000, MOST_ROLES = 256 };
enum { RENEWING = 1, REFRESHING, CONFIRMING };

typedef Busker__V1__Refresh refresh;
static BSK_PROTO_MESSAGE(refresh, busker__v1__refresh);
BSK_MESSAGE(bsk_offer);
BSK_MESSAGE(bsk_listener);
BSK_MESSAGE(bsk_member_list_changed);

/* A local actor that has a role, or listens, or both. */
typedef struct {
    bsk_entry entry;
    bsk_pid pid;
    bool listens, confirms;
    bsk_buf *role;
} client;

/* Who waits for a renewal, as lists of bsk_caller: local callers that have changed this node's
 * record, and other members that have asked this node to read theirs. */
typedef struct {
    bsk_buffer offerers, refreshers;
    bool record_changed;
} waiters;

/* Callers who are answered once some requests have ended. */
typedef struct {
    bsk_buffer callers;
    size_t requests;
} barrier;

typedef struct {
    bsk_cluster *cluster;
    const bsk_allocator *mem;
    bsk_table clients;
    size_t role_count;
    bool has_offered, leaving;

    waiters next, current; /* of the next renewal, and of the one in progress */
    bool renewing;
    int64_t renewal_ms;    /* when the latest began */
    barrier refreshes;     /* offerers wait here until the other members have read our record */
    barrier confirmations; /* refreshers wait here until our listeners have caught up */

    uint64_t digest, placement, view;
    bool in_touch, failing;
    bsk_alarm alarm;
} membership;

static void remove_client(membership *self, client *gone) {
    bsk_table_remove(&self->clients, self->mem, &gone->entry);
    bsk_buf_unref(gone->role);
    bsk_free(self->mem, gone);
}

static void answer_all(bsk_ctx *ctx, const membership *self, bsk_buffer *callers,
                       const bsk_error *error) {
    const bsk_caller *each = (const void *)callers->data;
    for (size_t i = 0; i < callers->size / sizeof *each; i++) {
        if (error) bsk_answer(ctx, each[i], BSK_MSG(bsk_error, error));
        else bsk_answer(ctx, each[i], BSK_MSG(refresh, &(refresh)BUSKER__V1__REFRESH__INIT));
    }
    bsk_buffer_free(callers, self->mem);
}

static void tell(bsk_ctx *ctx, bsk_pid listener) {
    /* Stop a listener that cannot be told, or it might go on acting as an owner. */
    if (bsk_send_exempt(ctx, bsk_self(ctx), listener,
                        BSK_MSG(bsk_member_list_changed, &(bsk_member_list_changed){0})))
        bsk_stop(ctx, listener);
}

static void tell_listeners(bsk_ctx *ctx, const membership *self) {
    BSK_FOR_EACH (client, each, &self->clients.entries, entry.order)
        if (each->listens) tell(ctx, each->pid);
}

static bsk_err make_member_record(bsk_ctx *ctx, const membership *self, void **out) {
    Busker__V1__Role roles[MOST_ROLES], *pointers[MOST_ROLES];
    bsk_member_record record = BUSKER__V1__CARD__INIT;
    record.node = ctx->self.node;
    record.keeper = ctx->self.id;
    record.name = bsk_to_proto(bsk_text(self->cluster->name));
    record.view = self->view;
    record.roles = pointers;
    const bsk_net_settings *net = self->cluster->net ? &self->cluster->net->settings : NULL;
    if (net) record.url = bsk_to_proto(bsk_text(net->advertise));
    if (net && net->encrypted) record.key = bsk_to_proto(BSK_KEY(net->keypair.public_key));
    BSK_FOR_EACH (client, each, &self->clients.entries, entry.order) {
        if (record.n_roles == self->role_count) break;
        if (!each->role) continue;
        Busker__V1__Role *role = pointers[record.n_roles] = &roles[record.n_roles];
        busker__v1__role__init(role);
        role->name = bsk_to_proto(bsk_buf_bytes(each->role));
        role->actor = each->pid.id;
        record.n_roles++;
    }
    return bsk_shared_new(self->mem, BSK_MSG(bsk_member_record, &record), out);
}

static bsk_err renew(bsk_ctx *ctx, membership *self) {
    void *record;
    self->renewal_ms = bsk_now_ms(ctx);
    bsk_err err = make_member_record(ctx, self, &record);
    int64_t lease_ms = self->leaving ? 0 : self->cluster->lease_ms;
    if (!err) err = bsk_lease_renew(ctx, self->cluster->store, record, lease_ms, RENEWING);
    bsk_release(record);
    if (err) return err;
    self->renewing = true;
    self->current = self->next;
    self->next = (waiters){0};
    return BSK_OK;
}

static bsk_err advance(bsk_ctx *ctx, membership *self) {
    const bsk_cluster *cluster = self->cluster;
    int64_t now_ms = bsk_now_ms(ctx),
            pause_ms = BSK_MIN(cluster->lease_ms / RENEWALS_PER_LEASE, LONGEST_PAUSE_MS);
    if (self->in_touch && now_ms >= cluster->valid_until_ms) {
        if (!self->leaving)
            bsk_log(ctx, BSK_LOG_WARNING,
                    "this node's lease has lapsed, so it owns nothing for now");
        self->in_touch = false;
        tell_listeners(ctx, self);
    }
    bool urgent = !self->failing && (self->next.record_changed || self->next.refreshers.size);
    bsk_err err = !self->renewing && (urgent || now_ms >= self->renewal_ms + pause_ms)
                      ? renew(ctx, self)
                      : BSK_OK;
    int64_t wake_ms = self->renewing ? BSK_NEVER : self->renewal_ms + pause_ms;
    bsk_err unset = bsk_alarm_set(
        ctx, &self->alarm, self->in_touch ? BSK_MIN(wake_ms, cluster->valid_until_ms) : wake_ms);
    return BSK_OR(err, unset);
}

static void adopt(bsk_ctx *ctx, membership *self, const bsk_renewal_result *result) {
    bsk_cluster *cluster = self->cluster;
    bsk_member_list *old = cluster->member_list; /* nobody else changes it */
    if (!self->leaving) bsk_members_note_changes(ctx, cluster, old, result->member_list);
    if (old && !self->in_touch && !self->leaving)
        bsk_log(ctx, BSK_LOG_INFO, "this node has its lease again");
    bsk_shared_ref(result->member_list);
    bsk_spin_lock(&cluster->lock);
    bool lapsed = bsk_now_ms(ctx) >= cluster->valid_until_ms || !self->in_touch;
    cluster->member_list = result->member_list;
    cluster->valid_until_ms = self->renewal_ms + cluster->lease_ms;
    bsk_spin_unlock(&cluster->lock);
    bsk_release(old);
    self->view += lapsed || result->placement != self->placement;
    if (lapsed || result->digest != self->digest) tell_listeners(ctx, self);
    self->digest = result->digest;
    self->placement = result->placement;
    self->in_touch = true;
}

static void release_if_done(bsk_ctx *ctx, const membership *self, barrier *wait) {
    if (wait->requests == 0) answer_all(ctx, self, &wait->callers, NULL);
}

/* Moves the callers to the barrier. If that runs out of memory, they are answered early. */
static void wait_at(bsk_ctx *ctx, const membership *self, barrier *wait, bsk_buffer *callers) {
    if (!bsk_buffer_append(&wait->callers, self->mem, bsk_buffer_bytes(callers))) callers->size = 0;
    answer_all(ctx, self, callers, NULL);
    release_if_done(ctx, self, wait);
}

static bsk_err end_request(bsk_ctx *ctx, membership *self) {
    barrier *wait = bsk_tag(ctx) == REFRESHING ? &self->refreshes : &self->confirmations;
    wait->requests--;
    release_if_done(ctx, self, wait);
    return BSK_OK;
}

static void ask_members_to_refresh(bsk_ctx *ctx, membership *self,
                                   const bsk_member_list *member_list) {
    for (size_t i = 0; i < member_list->n_members; i++) {
        bsk_pid other = {member_list->members[i]->node, member_list->members[i]->keeper};
        if (other.node != ctx->self.node)
            self->refreshes.requests +=
                !bsk_request(ctx, other, BSK_MSG(refresh, &(refresh)BUSKER__V1__REFRESH__INIT),
                             REFRESH_MS, REFRESHING);
    }
}

static void ask_for_confirmations(bsk_ctx *ctx, membership *self) {
    BSK_FOR_EACH (client, each, &self->clients.entries, entry.order)
        if (each->confirms)
            self->confirmations.requests += !bsk_request(
                ctx, each->pid, BSK_MSG(bsk_member_list_changed, &(bsk_member_list_changed){0}),
                REFRESH_MS, CONFIRMING);
}

static bsk_err on_renewed(bsk_ctx *ctx, membership *self, const bsk_renewal_result *result) {
    self->renewing = self->failing = false;
    adopt(ctx, self, result);
    if (self->current.refreshers.size) ask_for_confirmations(ctx, self);
    wait_at(ctx, self, &self->confirmations, &self->current.refreshers);
    if (self->current.record_changed) ask_members_to_refresh(ctx, self, result->member_list);
    wait_at(ctx, self, &self->refreshes, &self->current.offerers);
    return advance(ctx, self);
}

static bsk_err on_confirmation(bsk_ctx *ctx, membership *self, const bsk_none *mail) {
    (void)mail;
    return bsk_tag(ctx) == CONFIRMING ? end_request(ctx, self) : BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, membership *self, const bsk_error *error) {
    if (bsk_tag(ctx) == REFRESHING && !self->has_offered)
        bsk_members_warn_unreachable(ctx, self->cluster->member_list, error);
    if (bsk_tag(ctx) == REFRESHING || bsk_tag(ctx) == CONFIRMING) return end_request(ctx, self);
    if (bsk_tag(ctx) != RENEWING) return BSK_OK;
    if (!self->failing)
        bsk_log(ctx, BSK_LOG_WARNING, "cannot renew this node's lease: %s", error->text);
    self->renewing = false;
    self->failing = true;
    self->next.record_changed |= self->current.record_changed;
    answer_all(ctx, self, &self->current.offerers, error);
    answer_all(ctx, self, &self->current.refreshers, error);
    return advance(ctx, self);
}

static bsk_err await_renewal(bsk_ctx *ctx, membership *self, bsk_buffer *callers) {
    bsk_caller caller = bsk_defer(ctx);
    if (caller.ask && bsk_buffer_append(callers, self->mem, BSK_KEY(caller)))
        bsk_refuse(ctx, caller, BSK_ENOMEM);
    return advance(ctx, self);
}

static bsk_err on_refresh(bsk_ctx *ctx, membership *self, const refresh *mail) {
    (void)mail;
    return bsk_tag(ctx) == REFRESHING ? end_request(ctx, self)
                                      : await_renewal(ctx, self, &self->next.refreshers);
}

static bsk_err get_client(bsk_ctx *ctx, membership *self, bsk_pid pid, client **out) {
    if ((*out = BSK_TABLE_FIND(&self->clients, BSK_KEY(pid), client))) return BSK_OK;
    bsk_err err = bsk_watch(ctx, pid);
    client *added = *out = err ? NULL : bsk_zalloc(self->mem, sizeof *added);
    if (!added) return bsk_no_memory();
    added->pid = pid;
    bsk_table_add(&self->clients, self->mem, &added->entry, BSK_KEY(added->pid));
    return BSK_OK;
}

static void drop_role(membership *self, client *actor) {
    if (!actor || !actor->role) return;
    bsk_buf_unref(actor->role);
    actor->role = NULL;
    self->role_count--;
    self->next.record_changed = true;
}

static bsk_err add_role(bsk_ctx *ctx, membership *self, const bsk_offer *offer) {
    if (self->role_count == MOST_ROLES)
        return bsk_fail(BSK_EFULL, "a node hosts at most %d applications", MOST_ROLES - 1);
    client *actor;
    bsk_err err = get_client(ctx, self, offer->actor, &actor);
    if (!err) err = bsk_buf_new(self->mem, bsk_text(offer->role), &actor->role);
    self->role_count += !err;
    return err;
}

static bsk_err on_offer(bsk_ctx *ctx, membership *self, const bsk_offer *offer) {
    drop_role(self, BSK_TABLE_FIND(&self->clients, BSK_KEY(offer->actor), client));
    bsk_err err = *offer->role ? add_role(ctx, self, offer) : BSK_OK;
    if (err) return bsk_refuse(ctx, bsk_defer(ctx), err);
    self->has_offered |= *offer->role != '\0';
    self->leaving |= offer->leaves;
    self->next.record_changed |= offer->actor.node == 0 || *offer->role;
    return await_renewal(ctx, self, &self->next.offerers);
}

static bsk_err on_listener(bsk_ctx *ctx, membership *self, const bsk_listener *mail) {
    client *listener;
    bsk_err err = get_client(ctx, self, bsk_sender(ctx), &listener);
    if (err) return bsk_stop(ctx, bsk_sender(ctx));
    listener->listens = true;
    listener->confirms = mail->confirms;
    tell(ctx, listener->pid);
    return BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, membership *self, const bsk_down *down) {
    client *gone = BSK_TABLE_FIND(&self->clients, BSK_KEY(down->pid), client);
    drop_role(self, gone);
    if (gone) remove_client(self, gone);
    return advance(ctx, self);
}

static bsk_err on_alarm(bsk_ctx *ctx, membership *self, const bsk_alarm_rang *rang) {
    (void)rang;
    bsk_alarm_heard(&self->alarm);
    return advance(ctx, self);
}

static bsk_err on_stopping(bsk_ctx *ctx, membership *self, const bsk_stopping *stopping) {
    (void)stopping;
    bsk_spin_lock(&self->cluster->lock);
    self->cluster->valid_until_ms = INT64_MIN + 1;
    bsk_spin_unlock(&self->cluster->lock);
    tell_listeners(ctx, self);
    BSK_FOR_EACH (client, each, &self->clients.entries, entry.order) remove_client(self, each);
    static const bsk_error gone = {.code = BSK_ECLOSED, .text = "the node has left its cluster"};
    bsk_buffer *waiting[] = {&self->next.offerers,     &self->next.refreshers,
                             &self->current.offerers,  &self->current.refreshers,
                             &self->refreshes.callers, &self->confirmations.callers};
    for (size_t i = 0; i < BSK_COUNT_OF(waiting); i++) answer_all(ctx, self, waiting[i], &gone);
    return BSK_OK;
}

static BSK_MESSAGE(membership);
BSK_ACTOR(bsk_membership, membership, (bsk_renewal_result, on_renewed), (bsk_error, on_error),
          (refresh, on_refresh), (bsk_offer, on_offer), (bsk_listener, on_listener),
          (bsk_none, on_confirmation), (bsk_down, on_down), (bsk_alarm_rang, on_alarm),
          (bsk_stopping, on_stopping));

bsk_err bsk_membership_spawn(bsk_cluster *cluster) {
    bsk_runtime *rt = cluster->rt;
    bsk_spawn_options options = {sizeof options, .mailbox = BSK_UNBOUNDED, .reach = BSK_REACH_MAIL,
                                 .supervision =
                                     BSK_OPTIONS(bsk_supervision, .directive = BSK_RESUME)};
    return bsk_spawn_service(
        rt,
        BSK_STATE(bsk_membership, &(membership){.cluster = cluster, .mem = bsk_allocator_of(rt)}),
        &options, &cluster->membership);
}
