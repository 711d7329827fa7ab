/* Making key files, and reading a directory of them. busker/key.h reads one.
 * Threads: keyfile_create changes the umask, so call it before any other thread starts. */
#ifndef PROGRAM_KEYFILE_H
#define PROGRAM_KEYFILE_H

#include <busker/bytes.h>
#include <busker/key.h>

/* `keys` is the owner's to free. */
typedef struct {
    bsk_curve_key *keys;
    size_t count;
} key_list;

/* Writes both files and syncs them. It replaces neither, and a failure leaves neither behind. */
bsk_err keyfile_create(const char *path, const bsk_keypair *pair);

/* Visits a file's public key, or each of a directory's, until a visit fails. There it passes over
 * secret and hidden files and editors' leftovers, and complains of any other that holds no key.
 * BSK_ENOMEM is a lack of memory or descriptors, and says nothing about the files. */
typedef bsk_err key_visitor(void *user, const char *file, const bsk_curve_key *key);
bsk_err keyfile_each(const char *path, key_visitor *visit, void *user);

/* Appends those keys, of which there must be at least one. */
bsk_err keyfile_collect(const char *path, key_list *list);

/* The file's name without its directory, and without `.key` or `.cert`. It borrows from `file`. */
bsk_bytes keyfile_name(const char *file);

#endif
