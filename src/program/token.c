#include "program/token.h"

#include "program/report.h"

#include <nettle/base16.h>
#include <nettle/sha2.h>
#include <nettle/version.h>
#include <sys/random.h>

#define TOKEN_PREFIX "busker_"
#define HASH_PREFIX "sha256:"

enum { SECRET_BYTES = 32 };

bsk_err random_hex(size_t bytes, char *out) {
    uint8_t drawn[SECRET_BYTES];
    if (getrandom(drawn, bytes, 0) < 0) return fail_errno("cannot draw random bytes");
    base16_encode_update(out, bytes, drawn);
    return BSK_OK;
}

bsk_err token_generate(token_text *out) {
    *out = (token_text){TOKEN_PREFIX};
    return random_hex(SECRET_BYTES, out->text + strlen(TOKEN_PREFIX));
}

bsk_curve_key token_hash(bsk_bytes token) {
    bsk_curve_key hash;
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, token.size, token.data);
#if NETTLE_VERSION_MAJOR >= 4
    sha256_digest(&state, hash.bytes);
#else
    sha256_digest(&state, sizeof hash.bytes, hash.bytes);
#endif
    return hash;
}

token_text token_hash_print(const bsk_curve_key *hash) {
    token_text out = {HASH_PREFIX};
    base16_encode_update(out.text + strlen(HASH_PREFIX), sizeof hash->bytes, hash->bytes);
    return out;
}

bsk_err token_hash_parse(const char *text, bsk_curve_key *out) {
    if (strncmp(text, TOKEN_PREFIX, strlen(TOKEN_PREFIX)) == 0)
        return bsk_fail(BSK_EINVAL, "that is the token itself, which is secret; give its hash, "
                                    "the second line of `busker token`");
    size_t size = sizeof out->bytes, digits = BASE16_ENCODE_LENGTH(size);
    struct base16_decode_ctx decoder;
    base16_decode_init(&decoder);
    if (strlen(text) == strlen(HASH_PREFIX) + digits &&
        strncmp(text, HASH_PREFIX, strlen(HASH_PREFIX)) == 0 &&
        base16_decode_update(&decoder, &size, out->bytes, digits, text + strlen(HASH_PREFIX)) &&
        size == sizeof out->bytes)
        return BSK_OK;
    return bsk_fail(BSK_EINVAL, "expected " HASH_PREFIX " and 64 hexadecimal digits, as `busker "
                                "token` prints them");
}
