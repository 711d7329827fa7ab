/* A service: a program that hosts applications, and is run as buskerd is. It has buskerd's options,
 * configuration file, rights, reloading, logs, console, clustering and store commands.
 * Link libbusker-service. docs/operating/services.md has an example. */
#ifndef BUSKER_SERVICE_H
#define BUSKER_SERVICE_H

#include <busker/app.h>
#include <busker/net.h>

/* A setting of the program's own: --NAME on the command line, or NAME in the file. */
typedef struct {
    size_t size;
    const char *name; /* lower-case letters, digits and dashes */
    const char *help;
    /* Where its value goes. Set exactly one; what that holds beforehand is the default. */
    const char **text; /* valid until bsk_service_main returns */
    const char **path; /* the same, but in a file it is relative to that file */
    bool *flag;
    uint64_t *count;
    int64_t *ms; /* a duration above 0, such as 30m */
} bsk_service_setting;

/* What a service runs on. Later versions may add fields at the end.
 * Owner: the service. All of it is valid until `close` returns. */
typedef struct {
    bsk_runtime *rt;
    bsk_net *net;
    bsk_bus *bus;
} bsk_service_node;

typedef struct {
    size_t size;
    const char *name;              /* of the program, for its help and its messages */
    const char *about;             /* opens the help; may be NULL */
    const char *version;           /* for --version, beside Busker's; may be NULL */
    const bsk_schema *const *apps; /* BSK_LIST(bsk_schema, …) to host; may be NULL */
    bool spaces;                   /* it hosts Spaces too, and has their settings */

    const bsk_service_setting *const *settings; /* BSK_LIST(…) of at most 32; may be NULL */

    /* For all else, such as an application whose schema depends on a setting. Either may be NULL.
     * `open` is called once `apps` are hosted, and before the service says that it is ready; a
     * failure ends the program. `close` is called after the drain, or after `open` has failed.
     * Threads: the one that called bsk_service_main. Both may block. */
    bsk_err (*open)(void *user, const bsk_service_node *node);
    void (*close)(void *user);
    void *user;
} bsk_service;

/* Does what the arguments say, which by default is to serve until SIGTERM or SIGINT. Returns the
 * exit status, having said why if it is not 0: 1 for a failure, and 2 for wrong usage.
 *
 * Unlike the other libraries, this one takes charge of the process. It prints, catches those two
 * signals, SIGHUP and SIGCHLD, ignores SIGPIPE and SIGXFSZ, and raises the limit on descriptors.
 * It also replaces accept4, which in a service with keys gives ENFILE in place of EMFILE.
 * Threads: the main one, once in a process.
 * Blocks: until the service has stopped. */
BSK_API int bsk_service_main(int argc, char **argv, const bsk_service *service);

#endif
