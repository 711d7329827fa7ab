/* Reads the key files of `busker keygen`. The library cannot use czmq for this, since czmq prints
 * a faulty line, which may hold the secret, to standard output. */
#ifndef BSK_NET_KEY_FILE_H
#define BSK_NET_KEY_FILE_H

#include <busker/key.h>

bsk_err bsk_read_public_key(const char *path, bsk_curve_key *out);

/* `path` may name either of a key's two files. */
bsk_err bsk_read_keypair(const char *path, bsk_keypair *out);

#endif
