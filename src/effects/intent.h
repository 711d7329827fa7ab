/* Requests and mails as the values of intents. The storages vet them, whoever encoded them. */
#ifndef BSK_EFFECTS_INTENT_H
#define BSK_EFFECTS_INTENT_H

#include "base/proto.h"
#include "busker/v1/effects.pb-c.h"
#include <busker/effects.h>

/* Each initialises the arena, which the caller frees whatever the result. */
bsk_err bsk_unpack_request(const bsk_intent *intent, bsk_arena *arena,
                           const Busker__V1__HttpRequest **out);
bsk_err bsk_unpack_email(const bsk_intent *intent, bsk_arena *arena, const Busker__V1__Email **out);

#endif
