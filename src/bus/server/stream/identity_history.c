#include "bus/server/stream/identity_history.h"

#include <string.h>

void bsk_identity_history_add(bsk_identity_history *history, uint64_t identity, uint64_t end) {
    if (history->count == BSK_IDENTITY_HISTORY_MAX) {
        size_t kept = --history->count * sizeof(uint64_t);
        memmove(history->identities, history->identities + 1, kept);
        memmove(history->ends, history->ends + 1, kept);
    }
    history->identities[history->count] = identity;
    history->ends[history->count++] = end;
}

bsk_err bsk_identity_history_read(bsk_identity_history *out, const Busker__V1__StreamRow *row) {
    out->count = 0;
    if (row->n_former_identities != row->n_former_ends)
        return bsk_fail(BSK_EBADMSG, "its former identities and ends are out of step");
    for (size_t i = 0; i < row->n_former_ends; i++)
        bsk_identity_history_add(out, row->former_identities[i], row->former_ends[i]);
    return BSK_OK;
}

void bsk_identity_history_lend(bsk_identity_history *history, Busker__V1__StreamRow *row) {
    row->n_former_identities = row->n_former_ends = history->count;
    row->former_identities = history->identities;
    row->former_ends = history->ends;
}

bool bsk_identity_history_find(const bsk_identity_history *history, uint64_t identity,
                               uint64_t *end) {
    for (size_t i = 0; i < history->count; i++) {
        if (history->identities[i] != identity) continue;
        *end = history->ends[i];
        return true;
    }
    return false;
}
