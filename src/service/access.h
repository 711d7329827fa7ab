/* Who is let in, and to do what: --allow, and a configuration's [access NAME] sections. */
#ifndef SERVICE_ACCESS_H
#define SERVICE_ACCESS_H

#include "config_file.h"
#include <busker/rights.h>

typedef struct {
    bsk_rights *keys;
    bsk_rights *tokens; /* by their hashes */
    size_t token_count;
} access_rules;

/* Reads the key files too. On a reload, a file or a directory that is gone, unreadable, damaged or
 * empty is no error: it admits nobody. Nor is a file with a bad name, or a key or a file's name in
 * two places: those keys are shut out. Free *out whatever the result. */
bsk_err access_read(const config_file *file, bool reloading, access_rules *out);
void access_free(access_rules *rules);

#endif
