#include "cluster/member_changes.h"

#include "base/proto.h"
#include "net/dialler.h"
#include "net/net.h"

#define NAME_ON(member_record) BSK_SHOW(bsk_from_proto((member_record)->name))

/* The store is what the members trust, so a member record's key needs no other word for it. */
static void introduce(bsk_ctx *ctx, bsk_net *net, const bsk_member_record *member_record) {
    bsk_dialled member = {.node = member_record->node, .introduced = true};
    const void *key =
        member_record->key.len == sizeof(bsk_curve_key) ? member_record->key.data : NULL;
    if (bsk_destination_of(&net->settings, bsk_from_proto(member_record->url), key,
                           &member.destination))
        bsk_log(ctx, BSK_LOG_WARNING, "cannot dial node %.*s: %s", NAME_ON(member_record),
                bsk_detail());
    else bsk_send(ctx, net->node_resolver, BSK_MSG(bsk_dialled, &member));
}

void bsk_neighbours_meet(bsk_ctx *ctx, const bsk_cluster *cluster, const bsk_member_list *before,
                         const bsk_member_list *now) {
    if (!before)
        bsk_log(ctx, BSK_LOG_INFO, "joined the cluster as %s; it has %zu node%s", cluster->name,
                now->n_members, now->n_members == 1 ? "" : "s");
    for (size_t i = 0; i < now->n_members; i++) {
        const bsk_member_record *member_record = now->members[i];
        if (member_record->node == ctx->self.node ||
            bsk_member_list_member_record(before, member_record->node))
            continue;
        if (before) bsk_log(ctx, BSK_LOG_INFO, "node %.*s has joined", NAME_ON(member_record));
        if (cluster->net) introduce(ctx, cluster->net, member_record);
    }
    for (size_t i = 0; before && i < before->n_members; i++) {
        const bsk_member_record *member_record = before->members[i];
        if (member_record->node != ctx->self.node &&
            !bsk_member_list_member_record(now, member_record->node))
            bsk_log(ctx, BSK_LOG_INFO, "node %.*s has left", NAME_ON(member_record));
    }
}

void bsk_neighbours_warn(bsk_ctx *ctx, const bsk_member_list *member_list,
                         const bsk_error *unanswered) {
    const bsk_member_record *member_record =
        bsk_member_list_member_record(member_list, unanswered->target.node);
    if (member_record)
        bsk_log(ctx, BSK_LOG_WARNING, "cannot reach node %.*s: %s", NAME_ON(member_record),
                unanswered->text);
}
