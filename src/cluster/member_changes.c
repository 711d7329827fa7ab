#include "cluster/member_changes.h"

#include "base/proto.h"
#include "net/dialler.h"
#include "net/net.h"

#define NAME_ON(record) BSK_SHOW(bsk_from_proto((record)->name))

/* Members trust the store, so the key in a member record needs no other proof. */
static void introduce(bsk_ctx *ctx, bsk_net *net, const bsk_member_record *record) {
    bsk_node_address member = {.node = record->node};
    const void *key = record->key.len == sizeof(bsk_curve_key) ? record->key.data : NULL;
    if (bsk_destination_of(&net->settings, bsk_from_proto(record->url), key, &member.destination))
        bsk_log(ctx, BSK_LOG_WARNING, "cannot dial node %.*s: %s", NAME_ON(record), bsk_detail());
    else bsk_send(ctx, net->dialler, BSK_MSG(bsk_node_address, &member));
}

void bsk_members_note_changes(bsk_ctx *ctx, const bsk_cluster *cluster,
                              const bsk_member_list *before, const bsk_member_list *now) {
    if (!before)
        bsk_log(ctx, BSK_LOG_INFO, "joined the cluster as %s; it has %zu node%s", cluster->name,
                now->n_members, now->n_members == 1 ? "" : "s");
    for (size_t i = 0; i < now->n_members; i++) {
        const bsk_member_record *record = now->members[i];
        if (record->node == ctx->self.node || bsk_member_list_find(before, record->node)) continue;
        if (before) bsk_log(ctx, BSK_LOG_INFO, "node %.*s has joined", NAME_ON(record));
        if (cluster->net) introduce(ctx, cluster->net, record);
    }
    for (size_t i = 0; before && i < before->n_members; i++) {
        const bsk_member_record *record = before->members[i];
        if (record->node != ctx->self.node && !bsk_member_list_find(now, record->node))
            bsk_log(ctx, BSK_LOG_INFO, "node %.*s has left", NAME_ON(record));
    }
}

void bsk_members_warn_unreachable(bsk_ctx *ctx, const bsk_member_list *member_list,
                                  const bsk_error *unanswered) {
    const bsk_member_record *record = bsk_member_list_find(member_list, unanswered->target.node);
    if (record)
        bsk_log(ctx, BSK_LOG_WARNING, "cannot reach node %.*s: %s", NAME_ON(record),
                unanswered->text);
}
