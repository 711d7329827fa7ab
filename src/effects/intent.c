#include "effects/intent.h"

#include "base/options.h"

enum { HEADERS_MAX = 100, RECIPIENTS_MAX = 100 };

static bsk_err declare(bsk_intents *intents, const char *storage,
                       const Busker__V1__Effect *effect) {
    uint8_t *wire = bsk_alloc(NULL, busker__v1__effect__get_packed_size(effect));
    if (!wire) return bsk_spoil(intents, bsk_no_memory());
    bsk_bytes value = {wire, busker__v1__effect__pack(effect, wire)};
    bsk_err err = bsk_intend(intents, BSK_CREATE, storage, bsk_text(""), value);
    bsk_free(NULL, wire);
    return err;
}

bsk_err bsk_intend_http(bsk_intents *intents, const char *storage,
                        const bsk_http_request *request) {
    bsk_http_request given;
    bsk_err err = BSK_READ_OPTIONS(&given, request);
    if (!err && given.header_count > HEADERS_MAX)
        err = bsk_fail(BSK_ETOOBIG, "a request has at most %d headers", HEADERS_MAX);
    if (err) return bsk_spoil(intents, err);

    Busker__V1__HttpRequest__Header headers[HEADERS_MAX], *pointers[HEADERS_MAX];
    Busker__V1__HttpRequest http = BUSKER__V1__HTTP_REQUEST__INIT;
    http.method = bsk_to_proto(bsk_text(BSK_OR(given.method, "POST")));
    http.url = bsk_to_proto(bsk_text(given.url));
    http.body = bsk_to_proto(given.body);
    http.headers = pointers;
    http.n_headers = given.header_count;
    for (size_t i = 0; i < given.header_count; i++) {
        pointers[i] = &headers[i];
        busker__v1__http_request__header__init(&headers[i]);
        headers[i].name = bsk_to_proto(given.headers[i].name);
        headers[i].value = bsk_to_proto(given.headers[i].value);
    }
    Busker__V1__Effect effect = BUSKER__V1__EFFECT__INIT;
    effect.kind_case = BUSKER__V1__EFFECT__KIND_HTTP;
    effect.http = &http;
    return declare(intents, storage, &effect);
}

typedef struct {
    ProtobufCBinaryData addresses[RECIPIENTS_MAX];
    size_t count;
} recipients;

static bsk_err take_recipients(recipients *all, const char *const *list,
                               ProtobufCBinaryData **field, size_t *count) {
    *field = all->addresses + all->count;
    for (; list && *list; list++, ++*count) {
        if (all->count == RECIPIENTS_MAX)
            return bsk_fail(BSK_ETOOBIG, "a mail has at most %d recipients", RECIPIENTS_MAX);
        all->addresses[all->count++] = bsk_to_proto(bsk_text(*list));
    }
    return BSK_OK;
}

bsk_err bsk_intend_email(bsk_intents *intents, const char *storage, const bsk_email *email) {
    bsk_email given;
    recipients all = {0};
    Busker__V1__Email mail = BUSKER__V1__EMAIL__INIT;
    bsk_err err = BSK_READ_OPTIONS(&given, email);
    if (!err) err = take_recipients(&all, given.to, &mail.to, &mail.n_to);
    if (!err) err = take_recipients(&all, given.cc, &mail.cc, &mail.n_cc);
    if (!err) err = take_recipients(&all, given.bcc, &mail.bcc, &mail.n_bcc);
    if (err) return bsk_spoil(intents, err);

    mail.subject = bsk_to_proto(given.subject);
    mail.text = bsk_to_proto(given.text);
    Busker__V1__Effect effect = BUSKER__V1__EFFECT__INIT;
    effect.kind_case = BUSKER__V1__EFFECT__KIND_EMAIL;
    effect.email = &mail;
    return declare(intents, storage, &effect);
}

static bsk_err unpack(const bsk_intent *intent, bsk_arena *arena, Busker__V1__Effect__KindCase kind,
                      const char *maker, const Busker__V1__Effect **out) {
    void *unpacked = NULL;
    bsk_arena_init(arena, NULL);
    bsk_err err =
        bsk_proto_unpack(&busker__v1__effect__descriptor, intent->value, arena, &unpacked);
    *out = unpacked;
    if (err == BSK_ENOMEM || (!err && (*out)->kind_case == kind)) return err;
    bsk_fail(BSK_EINVAL, "this storage takes only %s", maker);
    return BSK_EINVAL;
}

bsk_err bsk_unpack_request(const bsk_intent *intent, bsk_arena *arena,
                           const Busker__V1__HttpRequest **out) {
    const Busker__V1__Effect *effect;
    bsk_err err = unpack(intent, arena, BUSKER__V1__EFFECT__KIND_HTTP, "bsk_intend_http", &effect);
    *out = err ? NULL : effect->http;
    return err;
}

bsk_err bsk_unpack_email(const bsk_intent *intent, bsk_arena *arena,
                         const Busker__V1__Email **out) {
    const Busker__V1__Effect *effect;
    bsk_err err =
        unpack(intent, arena, BUSKER__V1__EFFECT__KIND_EMAIL, "bsk_intend_email", &effect);
    *out = err ? NULL : effect->email;
    return err;
}
