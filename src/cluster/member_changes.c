#include "cluster/member_changes.h"

#include "base/proto.h"
#include "net/dialler.h"
#include "net/net.h"

#define NAME_ON(card) BSK_SHOW(bsk_from_proto((card)->name))

/* The store is what the members trust, so a card's key needs no other word for it. */
static void introduce(bsk_ctx *ctx, bsk_net *net, const bsk_card *card) {
    bsk_dialled member = {.node = card->node, .introduced = true};
    const void *key = card->key.len == sizeof(bsk_curve_key) ? card->key.data : NULL;
    if (bsk_destination_of(&net->settings, bsk_from_proto(card->url), key, &member.destination))
        bsk_log(ctx, BSK_LOG_WARNING, "cannot dial node %.*s: %s", NAME_ON(card), bsk_detail());
    else bsk_send(ctx, net->locator, BSK_MSG(bsk_dialled, &member));
}

void bsk_neighbours_meet(bsk_ctx *ctx, const bsk_cluster *cluster, const bsk_roster *before,
                         const bsk_roster *now) {
    if (!before)
        bsk_log(ctx, BSK_LOG_INFO, "joined the cluster as %s; it has %zu node%s", cluster->name,
                now->n_members, now->n_members == 1 ? "" : "s");
    for (size_t i = 0; i < now->n_members; i++) {
        const bsk_card *card = now->members[i];
        if (card->node == ctx->self.node || bsk_roster_card(before, card->node)) continue;
        if (before) bsk_log(ctx, BSK_LOG_INFO, "node %.*s has joined", NAME_ON(card));
        if (cluster->net) introduce(ctx, cluster->net, card);
    }
    for (size_t i = 0; before && i < before->n_members; i++) {
        const bsk_card *card = before->members[i];
        if (card->node != ctx->self.node && !bsk_roster_card(now, card->node))
            bsk_log(ctx, BSK_LOG_INFO, "node %.*s has left", NAME_ON(card));
    }
}

void bsk_neighbours_warn(bsk_ctx *ctx, const bsk_roster *roster, const bsk_error *unanswered) {
    const bsk_card *card = bsk_roster_card(roster, unanswered->target.node);
    if (card)
        bsk_log(ctx, BSK_LOG_WARNING, "cannot reach node %.*s: %s", NAME_ON(card),
                unanswered->text);
}
