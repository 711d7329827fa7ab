/* Bearer tokens, for the HTTP API and the console. A broker keeps only their hashes, which stand in
 * its rights where keys would. */
#ifndef PROGRAM_TOKEN_H
#define PROGRAM_TOKEN_H

#include <busker/bytes.h>
#include <busker/key.h>

typedef struct {
    char text[80];
} token_text;

/* Writes 2 * `bytes` random hexadecimal digits, and no NUL. `bytes` is at most 32. */
bsk_err random_hex(size_t bytes, char *out);

bsk_err token_generate(token_text *out);

/* The SHA-256 of its text. */
bsk_curve_key token_hash(bsk_bytes token);

/* As sha256:HEX. The error does not repeat the text, which may be a token pasted by mistake. */
token_text token_hash_print(const bsk_curve_key *hash);
bsk_err token_hash_parse(const char *text, bsk_curve_key *out);

#endif
