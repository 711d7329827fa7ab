/* Who is let in, and to do what: --allow, and a configuration's [access NAME] sections. */
#ifndef SERVICE_ACCESS_H
#define SERVICE_ACCESS_H

#include "config_file.h"
#include <busker/rights.h>

/* Reads the key files too. On a reload, a file or a directory that is gone, unreadable, damaged or
 * empty is no error: it admits nobody. Nor is a file with a bad name, or a key or a file's name in
 * two places: those keys are shut out. *out is the
 * caller's to free, whatever the result. */
bsk_err access_read(const config_file *file, bool reloading, bsk_rights **out);

#endif
