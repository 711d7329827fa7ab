/* A throw-away PostgreSQL on a free loopback port. Starting one takes a second or two, so let a
 * file's tests share it, each with a schema of its own. Call these on the main thread. */
#ifndef SUPPORT_POSTGRES_SERVER_H
#define SUPPORT_POSTGRES_SERVER_H

#include "support/folder.h"
#include <busker/postgres.h>
#include <sys/types.h>

typedef struct {
    char url[128]; /* of its superuser, with the password */
    char password[24];
    int port;
    int reservation; /* a socket that keeps the port while the server is down */
    pid_t pid;       /* 0 while it is down */
    test_folder folder;
} postgres_server;

/* Returns once it takes connections. It ends with the test program, at the latest. */
void postgres_create(postgres_server *server);
void postgres_destroy(postgres_server *server);

/* Stops it as a crash would, and starts it again with its data. */
void postgres_crash(postgres_server *server);
void postgres_start(postgres_server *server);

/* Runs statements as the superuser. Gives the last one's first value, until the next call. */
const char *postgres_sql(const postgres_server *server, const char *format, ...) BSK_PRINTF(2, 3);

#endif
