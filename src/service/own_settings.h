/* The settings that a service adds to buskerd's, as rows of a table of options. */
#ifndef SERVICE_OWN_SETTINGS_H
#define SERVICE_OWN_SETTINGS_H

#include "program/options.h"
#include <busker/service.h>

enum { MAX_OWN_SETTINGS = 32 };

/* Fills `rows`, which is zeroed and is one of the tables in `groups`. BSK_EINVAL names a setting
 * that is malformed, or whose name is taken. */
bsk_err own_settings_add(const bsk_service_setting *const *list, const option_group *groups,
                         option rows[static MAX_OWN_SETTINGS + 1]);

#endif
