/* What an operator can set, by a flag or in a file. Zero leaves the library's default. */
#ifndef SERVICE_SETTINGS_H
#define SERVICE_SETTINGS_H

#include "api/api.h"
#include "config_file.h"
#include "console/console.h"
#include "program/command.h"
#include <busker/service.h>

typedef struct {
    const char *config;
    config_file file; /* as it was at the start */
    text_list listen; /* empty for the default */
    const char *socket_mode;
    const char *data;  /* NULL with `store` */
    const char *store; /* a URL, which may hold a password */
    const char *schema;
    uint64_t max_store;
    uint64_t min_free;
    uint64_t max_space;
    uint64_t partitions;
    const char *name;
    const char *advertise;
    int64_t lease_ms;
    const char *key;
    text_list allow;
    bool insecure;
    console_settings http;
    api_settings api;
    uint64_t max_payload;
    uint64_t max_window;
    uint64_t max_channels, max_handles;
    uint64_t counted_channels;
    uint64_t workers;
    uint64_t cycle;
    uint64_t mailbox;
    int64_t heartbeat_ms;
    int64_t link_timeout_ms;
    int64_t drain_ms;
    int64_t spin_us;
    text_list declared;
    uint64_t remembered_producers;
    uint64_t max_unsettled;
    uint64_t snapshot_every;
    uint64_t max_loaded;
    int64_t unload_after_ms;
    int64_t store_timeout_ms;
    uint64_t store_readers;
    uint64_t blocking_threads;
    int64_t slow_handler_ms;
    unsigned log_level; /* a bsk_log_level */
    unsigned log_format;
} broker_settings;

enum { LOG_TEXT, LOG_JSON };

extern broker_settings settings;

/* Call first. It adds the service's own settings, and those of Spaces if it hosts them. */
bsk_err settings_define(const bsk_service *service);

/* Fills `settings` and `program` from the flags. Call settings_free afterwards, whatever the
 * result. */
bsk_err settings_parse(int argc, char **argv);
void settings_free(void);

/* Fills in what no flag has set from the file, if there is one, and checks the whole. */
bsk_err settings_complete(void);

/* Checks the settings of a file that has been read again, and stores none. */
bsk_err settings_try(const config_file *file);

/* Calls `tell` for each setting that would be different after a restart with that file. */
void settings_compare(const config_file *file, void (*tell)(void *user, const char *name),
                      void *user);

bool settings_has(const char *name);
bool settings_on_command_line(const char *name);

/* If that setting came from the file, says where before the detail. Returns err. */
bsk_err settings_blame(const char *name, bsk_err err);

/* The same, for one value of a list of paths or URLs. */
bsk_err settings_blame_value(const char *name, const char *value, bsk_err err);

/* The value of --socket-mode, or 0. */
uint32_t settings_socket_mode(void);

/* Only a list may be given more than once in its section. */
bsk_err settings_check_repeat(const config_file *file, const config_entry *entry,
                              const option *row);

bsk_err settings_print_help(const char *about, const command *const *commands);

#endif
