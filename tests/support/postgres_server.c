#include "support/postgres_server.h"

#include "support/check.h"
#include "support/seed.h"
#include <fcntl.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <netinet/in.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { START_SECONDS = 120 };

/* Bound but not listening, it refuses connections, and lets the server bind beside it. */
static void reserve_port(postgres_server *server) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int fd = server->reservation = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    assert_int_equal(bind(fd, (struct sockaddr *)&address, size), 0);
    assert_int_equal(setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)), 0);
    assert_int_equal(getsockname(fd, (struct sockaddr *)&address, &size), 0);
    server->port = ntohs(address.sin_port);
}

void postgres_start(postgres_server *server) {
    char port[8], password[48], log[300];
    snprintf(port, sizeof port, "%d", server->port);
    snprintf(password, sizeof password, "PGPASSWORD=%s", server->password);
    snprintf(log, sizeof log, "%s/log", server->folder.path);
    char *argv[] = {POSTGRES_SERVER_SCRIPT, server->folder.path, port, "fsync=off", NULL};
    char *environment[] = {password, "PATH=/usr/local/bin:/usr/bin:/bin", NULL};
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addopen(&files, STDERR_FILENO, log, O_WRONLY | O_CREAT | O_APPEND,
                                     0600);
    posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
    assert_int_equal(posix_spawn(&server->pid, argv[0], &files, NULL, argv, environment), 0);
    posix_spawn_file_actions_destroy(&files);
    for (time_t deadline = time(NULL) + START_SECONDS; PQping(server->url) != PQPING_OK;) {
        if (waitpid(server->pid, NULL, WNOHANG) || time(NULL) > deadline)
            fail_at(HERE, "PostgreSQL did not start: see %s", log);
        usleep(20000);
    }
}

/* They could lead a test to a real server. */
static void forget_users_settings(void) {
    PQconninfoOption *options = PQconninfoParse("", NULL);
    for (PQconninfoOption *each = options; each && each->keyword; each++)
        if (each->envvar) unsetenv(each->envvar);
    PQconninfoFree(options);
}

void postgres_create(postgres_server *server) {
    forget_users_settings();
    *server = (postgres_server){.folder = folder_make()};
    reserve_port(server);
    snprintf(server->password, sizeof server->password, "%016" PRIx64, test_entropy());
    snprintf(server->url, sizeof server->url, "postgresql://busker:%s@127.0.0.1:%d/postgres",
             server->password, server->port);
    postgres_start(server);
}

void postgres_crash(postgres_server *server) {
    if (!server->pid) return;
    assert_int_equal(kill(server->pid, SIGQUIT), 0);
    assert_int_equal(waitpid(server->pid, NULL, 0), server->pid);
    server->pid = 0;
}

void postgres_destroy(postgres_server *server) {
    postgres_crash(server);
    close(server->reservation);
    folder_remove(&server->folder);
}

const char *postgres_sql(const postgres_server *server, const char *format, ...) {
    static char text[2048];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    PGconn *pg = PQconnectdb(server->url);
    PGresult *result = PQexec(pg, text);
    bool failed = PQresultStatus(result) == PGRES_FATAL_ERROR;
    const char *value = PQntuples(result) ? PQgetvalue(result, 0, 0) : "";
    snprintf(text, sizeof text, "%s", failed ? PQerrorMessage(pg) : value);
    PQclear(result);
    PQfinish(pg);
    if (failed) fail_at(HERE, "%s", text);
    return text;
}
