/* Dialling a URL: looking its host up, and trying each of its addresses in turn. */
#ifndef BSK_NET_DIALLER_H
#define BSK_NET_DIALLER_H

#include "net/links.h"

/* As an ask to the node resolver, it is answered with bsk_linked. */
BSK_EXTERN_MESSAGE(bsk_destination);

/* To the node resolver: that URL led to that node. */
typedef struct {
    bsk_node node;
    bsk_destination destination;
    bool introduced; /* on the word of the cluster's store, with no dial */
} bsk_dialled;
BSK_EXTERN_MESSAGE(bsk_dialled);

/* Spawns a child that dials, answers the caller and ends. */
bsk_err bsk_dialler_spawn(bsk_ctx *ctx, bsk_net *net, const bsk_destination *destination,
                          bsk_caller caller);

#endif
