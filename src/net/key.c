#include <busker/key.h>

#include <string.h>
#include <zmq.h>

enum { KEY_TEXT_LENGTH = sizeof(bsk_key_text) - 1 };

bsk_key_text bsk_key_print(const bsk_curve_key *key) {
    bsk_key_text out;
    zmq_z85_encode(out.text, key->bytes, sizeof key->bytes);
    return out;
}

bsk_err bsk_key_parse(const char *text, bsk_curve_key *out) {
    if (text && strlen(text) == KEY_TEXT_LENGTH && zmq_z85_decode(out->bytes, text)) return BSK_OK;
    *out = (bsk_curve_key){0};
    return bsk_fail(BSK_EINVAL, "a key is %d characters of Z85", KEY_TEXT_LENGTH);
}

static bsk_err derive_public(const bsk_curve_key *secret_key, bsk_curve_key *out) {
    bsk_key_text public_key;
    if (zmq_curve_public(public_key.text, bsk_key_print(secret_key).text))
        return bsk_fail(BSK_ENET, "libzmq has no CURVE: %s", zmq_strerror(zmq_errno()));
    return bsk_key_parse(public_key.text, out);
}

bsk_err bsk_keypair_generate(bsk_keypair *out) {
    bsk_key_text public_key, secret_key;
    if (zmq_curve_keypair(public_key.text, secret_key.text))
        return bsk_fail(BSK_ENET, "libzmq has no CURVE: %s", zmq_strerror(zmq_errno()));
    bsk_err err = bsk_key_parse(public_key.text, &out->public_key);
    if (!err) err = bsk_key_parse(secret_key.text, &out->secret_key);
    explicit_bzero(&secret_key, sizeof secret_key);
    return err;
}

bsk_err bsk_keypair_check(const bsk_keypair *pair) {
    bsk_curve_key derived;
    bsk_err err = derive_public(&pair->secret_key, &derived);
    if (err || memcmp(&derived, &pair->public_key, sizeof derived) == 0) return err;
    return bsk_fail(BSK_EINVAL, "the public key does not belong to the secret key");
}
