/* The command line of busker-gateway. */
#ifndef GATEWAY_SETTINGS_H
#define GATEWAY_SETTINGS_H

#include "program/client.h"

enum { WORDS_PER_ROUTE = 3 };

typedef struct {
    text_list words; /* of the routes */
    client_settings broker;
    const char *key;
    text_list allow;
    const char *peer_key;
    bool insecure;
    bool lossy;
    const char *group;
    const char *error_reply;
    int64_t patience_ms;
    int64_t wait_ms; /* 0 if each kind has its own default */
    int64_t deadline_ms;
    int64_t heartbeat_ms;
    int64_t drain_ms;
    uint64_t hwm, hwm_bytes;
    uint64_t max_frame;
} gateway_settings;

extern gateway_settings settings;

/* Call settings_free afterwards, whatever the result. */
bsk_err settings_parse(int argc, char **argv);
void settings_free(void);

bsk_err settings_print_help(void);

#endif
