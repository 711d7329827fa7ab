/* CURVE keys in czmq's certificate files: FILE is public, and FILE_secret holds the pair.
 * Threads: these redirect standard output for a moment, and keyfile_create changes the umask, so
 * call them before any other thread starts. */
#ifndef PROGRAM_KEYFILE_H
#define PROGRAM_KEYFILE_H

#include <busker/key.h>

#define KEYFILE_SECRET_SUFFIX "_secret"

/* `keys` is the owner's to free. */
typedef struct {
    bsk_curve_key *keys;
    size_t count;
} key_list;

/* Writes both files and syncs them. It replaces neither, and a failure leaves neither behind. */
bsk_err keyfile_create(const char *path, const bsk_keypair *pair);

/* `path` may name either of the two files. */
bsk_err keyfile_read_pair(const char *path, bsk_keypair *out);

bsk_err keyfile_read_public(const char *path, bsk_curve_key *out);

/* Appends a file's public key, or those of a directory, which must hold at least one. There it
 * passes over secret and hidden files, and complains of any other file that holds no key.
 * BSK_ENOMEM is a lack of memory or descriptors, and says nothing about the files. */
bsk_err keyfile_collect(const char *path, key_list *list);

#endif
