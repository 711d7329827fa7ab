/* Follows what libcurl and a mail server say to each other. libcurl has one timeout for all replies
 * and keeps neither a refusal's words nor which command got it. This does no I/O. */
#ifndef BSK_EFFECTS_SMTP_DIALOGUE_H
#define BSK_EFFECTS_SMTP_DIALOGUE_H

#include <busker/bytes.h>

typedef enum {
    BSK_SMTP_SESSION, /* the greeting, EHLO, STARTTLS and AUTH */
    BSK_SMTP_MAIL,
    BSK_SMTP_RCPT,
    BSK_SMTP_DATA,
    BSK_SMTP_BLOCK,
    BSK_SMTP_END,
    BSK_SMTP_QUIT,
} bsk_smtp_step;

typedef struct {
    bsk_smtp_step step;
    int64_t deadline_ms; /* of that step */
    size_t unsent;       /* bytes of the message */
    char recipient[260]; /* in the latest RCPT, with its brackets */
    /* The latest reply that was a failure; QUIT does not count. */
    int status; /* 0 if there is none */
    bsk_smtp_step failed_step;
    char words[200];
} bsk_smtp_dialogue;

/* There is no deadline before the first command: libcurl's connect timeout covers the greeting. */
bsk_smtp_dialogue bsk_smtp_dialogue_begin(size_t message_size);

void bsk_smtp_sent_command(bsk_smtp_dialogue *dialogue, bsk_bytes line, int64_t now_ms);
void bsk_smtp_sent_data(bsk_smtp_dialogue *dialogue, size_t size, int64_t now_ms);
void bsk_smtp_heard(bsk_smtp_dialogue *dialogue, bsk_bytes line);

/* BSK_ETIMEOUT, naming the step, once the deadline has passed. */
bsk_err bsk_smtp_check_deadline(const bsk_smtp_dialogue *dialogue, int64_t now_ms);

/* Whether the server has refused this mail for good. A refused session or login says nothing about
 * the mail, which will go once the cause is mended. */
bool bsk_smtp_is_refused(const bsk_smtp_dialogue *dialogue);

#endif
