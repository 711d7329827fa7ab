/* CURVE keys, which encrypt links and say who is at each end. */
#ifndef BUSKER_KEY_H
#define BUSKER_KEY_H

#include <busker/error.h>

typedef struct {
    uint8_t bytes[32];
} bsk_curve_key;

typedef struct {
    bsk_curve_key public_key;
    bsk_curve_key secret_key;
} bsk_keypair;

/* Draws a new pair from the system's random source. */
BSK_API bsk_err bsk_keypair_generate(bsk_keypair *out);

/* BSK_EINVAL unless the public key is the one that the secret key gives. */
BSK_API bsk_err bsk_keypair_check(const bsk_keypair *pair);

/* A key as the 40 characters of Z85 that ZeroMQ's tools use. */
typedef struct {
    char text[41];
} bsk_key_text;

BSK_API bsk_key_text bsk_key_print(const bsk_curve_key *key);
BSK_API bsk_err bsk_key_parse(const char *text, bsk_curve_key *out);

/* A key from `busker keygen` has two files: FILE is public, and FILE_secret holds the pair. */
#define BSK_SECRET_SUFFIX "_secret"

/* The first reads the public key in that very file. The second takes either name, and reads the
 * secret file. They give BSK_EDAMAGED, with a detail that never shows a key; BSK_ESYSTEM; or
 * BSK_ENOMEM for a lack of memory or descriptors, which says nothing about the file.
 * Blocks: on the file. */
BSK_API bsk_err bsk_key_read(const char *path, bsk_curve_key *out);
BSK_API bsk_err bsk_keypair_read(const char *path, bsk_keypair *out);

#endif
