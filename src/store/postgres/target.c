/* libpq's own complaints about a URL quote it, password and all, so none is passed on. */
#include "store/postgres/target.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/options.h"
#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { TIMEOUT_MS = 10000, CONNECT_TIMEOUT_MS = 3000, READERS = 4, MOST_READERS = 256 };

static const char *setting(const bsk_pg_target *target, const char *keyword) {
    for (const PQconninfoOption *each = target->settings; each->keyword; each++)
        if (each->val && strcmp(each->keyword, keyword) == 0) return each->val;
    return "";
}

static size_t count_items(const char *list) {
    size_t count = *list != '\0';
    for (; *list; list++) count += *list == ',';
    return count;
}

static bool copy_item(const char *list, size_t index, char *out, size_t capacity) {
    for (; index && *list; list++) index -= *list == ',';
    return (size_t)snprintf(out, capacity, "%.*s", (int)strcspn(list, ","), list) < capacity;
}

bool bsk_pg_host_at(const bsk_pg_target *target, size_t index, bsk_pg_host *out) {
    const char *ports = setting(target, "port");
    return copy_item(setting(target, "host"), index, out->name, sizeof out->name) &&
           copy_item(setting(target, "hostaddr"), index, out->address, sizeof out->address) &&
           copy_item(ports, count_items(ports) > 1 ? index : 0, out->port, sizeof out->port);
}

/* A bare @ or / in a password would make the rest of it a host or a database, which errors name. */
static bool has_stray_at_sign(const char *url) {
    if (strncmp(url, "postgresql://", 13) && strncmp(url, "postgres://", 11)) return false;
    const char *rest = strstr(url, "://") + 3;
    size_t user = strcspn(rest, "@/");
    if (rest[user] == '@' && memchr(rest, '?', user) && memchr(rest, '=', user)) return true;
    if (rest[user] == '@') rest += user + 1;
    return rest[strcspn(rest, "@?")] == '@';
}

static bool count_hosts(bsk_pg_target *target) {
    size_t names = count_items(setting(target, "host"));
    size_t addresses = count_items(setting(target, "hostaddr"));
    size_t ports = count_items(setting(target, "port"));
    target->host_count = BSK_OR(BSK_MAX(names, addresses), 1);
    if (names && addresses && names != addresses) return false;
    if (ports > 1 && ports != target->host_count) return false;
    for (size_t i = 0; i < target->host_count; i++) {
        bsk_pg_host host;
        if (!bsk_pg_host_at(target, i, &host)) return false;
        if (host.port[strspn(host.port, "0123456789")]) return false;
    }
    return true;
}

static bsk_err parse(bsk_pg_target *target, const char *url) {
    if (!url || !*url) return bsk_fail(BSK_EINVAL, "a store needs the database's URL");
    target->settings = PQconninfoParse(url, NULL);
    if (target->settings && !has_stray_at_sign(url) && count_hosts(target)) return BSK_OK;
    return bsk_fail(BSK_EINVAL,
                    "the database's URL is not valid: write it as "
                    "postgresql://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with libpq's names, "
                    "and with %%40 for @, %%2F for / and %%25 for %% inside a part");
}

static bsk_err fill_defaults(bsk_pg_target *target) {
    bsk_postgres_options *options = &target->options;
    const char *schema = BSK_OR(options->schema, "busker");
    if (!*schema || strlen(schema) > BSK_PG_SCHEMA_MAX)
        return bsk_fail(BSK_EINVAL, "a schema's name needs 1 to %d bytes", BSK_PG_SCHEMA_MAX);
    if (options->timeout_ms < 0 || options->connect_timeout_ms < 0)
        return bsk_fail(BSK_EINVAL, "a store's timeout cannot be negative");
    if (options->readers > MOST_READERS)
        return bsk_fail(BSK_EINVAL, "a store can have %d readers at most", MOST_READERS);
    options->schema = memcpy(target->schema, schema, strlen(schema) + 1);
    long seconds = strtol(setting(target, "connect_timeout"), NULL, 10);
    int64_t connect_ms = seconds > 0 ? BSK_MIN(seconds, INT_MAX) * 1000 : CONNECT_TIMEOUT_MS;
    options->connect_timeout_ms = BSK_OR(options->connect_timeout_ms, connect_ms);
    options->timeout_ms = BSK_OR(options->timeout_ms, TIMEOUT_MS);
    options->readers = BSK_OR(options->readers, READERS);
    return BSK_OK;
}

bsk_err bsk_pg_target_init(bsk_pg_target *target, const char *url,
                           const bsk_postgres_options *options) {
    *target = (bsk_pg_target){
        .options = *options, .checked_host = SIZE_MAX, .closing = eventfd(0, EFD_CLOEXEC)};
    if (target->closing < 0) return bsk_system_failure("eventfd", errno);
    bsk_err err = parse(target, url);
    return err ? err : fill_defaults(target);
}

void bsk_pg_target_free(bsk_pg_target *target) {
    PQconninfoFree(target->settings);
    if (target->closing >= 0) close(target->closing);
}

bool bsk_pg_wait(const bsk_pg_target *target, int fd, short events, int64_t deadline_ns) {
    struct pollfd fds[] = {{fd, events, 0}, {target->closing, POLLIN, 0}};
    for (;;) {
        int64_t left_ns = BSK_MAX(deadline_ns - bsk_real_ns(), 0);
        struct timespec left = {left_ns / BSK_SECOND_NS, left_ns % BSK_SECOND_NS};
        int ready = ppoll(fds, BSK_COUNT_OF(fds), &left, NULL);
        if (ready >= 0 || errno != EINTR) return ready > 0 && !fds[1].revents;
    }
}

void bsk_pg_target_interrupt(const bsk_pg_target *target) {
    if (target->closing >= 0) eventfd_write(target->closing, 1);
}

bool bsk_pg_is_closing(const bsk_pg_target *target) {
    return poll(&(struct pollfd){target->closing, POLLIN, 0}, 1, 0) > 0;
}

void bsk_pg_log_detail(const bsk_pg_target *target, bsk_log_level level) {
    bsk_logger logger = target->options.logger;
    bsk_default_logger(&logger);
    logger.write(logger.user, level, bsk_detail());
}
