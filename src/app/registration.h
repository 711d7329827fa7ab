/* What opening an application stores before any of its actors run: its number of partitions, and
 * where in the log each new projector was added. */
#ifndef BSK_APP_REGISTRATION_H
#define BSK_APP_REGISTRATION_H

#include "app/schema.h"

/* BSK_EINVAL if the store has another number of partitions. Blocks. */
bsk_err bsk_app_register(const bsk_compiled_schema *schema);

#endif
