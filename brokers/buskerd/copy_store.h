/* `buskerd copy-store`, which moves a broker from its directory to PostgreSQL. */
#ifndef BUSKERD_COPY_STORE_H
#define BUSKERD_COPY_STORE_H

#include <busker/error.h>

/* argv[0] is the command's name. */
bsk_err copy_store(int argc, char **argv);

#endif
