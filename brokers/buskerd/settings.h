/* What an operator can set. Zero leaves the library's default. */
#ifndef BUSKERD_SETTINGS_H
#define BUSKERD_SETTINGS_H

#include "program/command.h"

typedef struct {
    const char *listen;
    const char *data;  /* NULL with `store` */
    const char *store; /* a URL, which may hold a password */
    const char *schema;
    uint64_t max_store;
    uint64_t max_space;
    uint64_t partitions;
    const char *name;
    const char *advertise;
    int64_t lease_ms;
    const char *key;
    text_list allow;
    bool insecure;
    uint64_t max_payload;
    uint64_t max_window;
    uint64_t max_channels;
    uint64_t workers;
    int64_t heartbeat_ms;
    int64_t link_timeout_ms;
    int64_t drain_ms;
    int64_t spin_us;
} broker_settings;

extern broker_settings settings;

/* Fills `settings` and `program`. Call settings_free afterwards, whatever the result. */
bsk_err settings_parse(int argc, char **argv);
void settings_free(void);

bsk_err settings_print_help(const command *const *commands);

#endif
