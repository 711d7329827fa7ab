/* src/effects is a library of its own with two external storages, HTTP (http.c) and mail (smtp.c),
 * both on libcurl. It uses only base/ and the public headers. An intent is checked on its
 * projector's thread, and carried out on an effect runner's, where it may block.
 *
 * This header unpacks an intent's value. The storages validate it, whoever encoded it. */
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
