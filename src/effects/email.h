/* A mail's text, as RFC 5322, RFC 2045 and RFC 2047 want it. */
#ifndef BSK_EFFECTS_EMAIL_H
#define BSK_EFFECTS_EMAIL_H

#include "base/buffer.h"
#include "effects/intent.h"
#include <curl/curl.h>
#include <time.h>

typedef struct {
    char *address;
    char *name; /* may be NULL */
} bsk_email_sender;

bsk_err bsk_email_sender_check(const bsk_email_sender *sender);
bsk_err bsk_email_check(const Busker__V1__Email *email);

typedef struct {
    struct curl_slist *recipients;
    bsk_buffer message; /* the headers and the text, in short ASCII lines that end in CR LF */
} bsk_written_email;

/* Fills a zeroed `written` from a checked mail. The caller frees it whatever the result. */
bsk_err bsk_email_write(bsk_written_email *written, const bsk_email_sender *sender,
                        const Busker__V1__Email *email, const char *stable_key, time_t now);
void bsk_written_email_free(bsk_written_email *written);

#endif
