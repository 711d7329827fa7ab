/* Making key files, and reading a directory of them. busker/key.h reads one.
 * Threads: keyfile_create changes the umask, so call it before any other thread starts. */
#ifndef PROGRAM_KEYFILE_H
#define PROGRAM_KEYFILE_H

#include <busker/key.h>

/* `keys` is the owner's to free. */
typedef struct {
    bsk_curve_key *keys;
    size_t count;
} key_list;

/* Writes both files and syncs them. It replaces neither, and a failure leaves neither behind. */
bsk_err keyfile_create(const char *path, const bsk_keypair *pair);

/* Appends a file's public key, or those of a directory, which must hold at least one. There it
 * passes over secret and hidden files, and complains of any other file that holds no key.
 * BSK_ENOMEM is a lack of memory or descriptors, and says nothing about the files. */
bsk_err keyfile_collect(const char *path, key_list *list);

#endif
