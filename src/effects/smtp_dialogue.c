#include "effects/smtp_dialogue.h"

#include "base/memory.h"
#include "base/text.h"

enum { MINUTE_MS = 60000, CODE_SIZE = 3 };

/* The timeouts are those of RFC 5321, 4.5.3.2. It has none for QUIT, whose answer changes nothing.
 */
static const struct {
    const char *command, *awaited;
    int timeout_ms;
} steps[] = {
    [BSK_SMTP_SESSION] = {NULL, "a reply", 5 * MINUTE_MS},
    [BSK_SMTP_MAIL] = {"MAIL FROM:", "the reply to MAIL", 5 * MINUTE_MS},
    [BSK_SMTP_RCPT] = {"RCPT TO:", "the reply to RCPT", 5 * MINUTE_MS},
    [BSK_SMTP_DATA] = {"DATA\r", "the reply to DATA", 2 * MINUTE_MS},
    [BSK_SMTP_BLOCK] = {NULL, "room to send the message", 3 * MINUTE_MS},
    [BSK_SMTP_END] = {NULL, "the reply to the message", 10 * MINUTE_MS},
    [BSK_SMTP_QUIT] = {"QUIT\r", "the reply to QUIT", 1000},
};

bsk_smtp_dialogue bsk_smtp_dialogue_begin(size_t message_size) {
    return (bsk_smtp_dialogue){.deadline_ms = INT64_MAX, .unsent = message_size};
}

static void begin_step(bsk_smtp_dialogue *dialogue, bsk_smtp_step step, int64_t now_ms) {
    dialogue->step = step;
    dialogue->deadline_ms = now_ms + steps[step].timeout_ms;
}

static bsk_smtp_step step_of(bsk_bytes line) {
    for (size_t i = 0; i < BSK_COUNT_OF(steps); i++) {
        bsk_bytes command = bsk_text(steps[i].command);
        if (command.size && line.size >= command.size &&
            memcmp(line.data, command.data, command.size) == 0)
            return (bsk_smtp_step)i;
    }
    return BSK_SMTP_SESSION;
}

/* The rest of a line from `start` on, without its line end. */
static bsk_bytes rest_of(bsk_bytes line, size_t start) {
    const char *text = line.data;
    while (line.size && (text[line.size - 1] == '\r' || text[line.size - 1] == '\n')) line.size--;
    return line.size > start ? (bsk_bytes){text + start, line.size - start} : bsk_text("");
}

void bsk_smtp_sent_command(bsk_smtp_dialogue *dialogue, bsk_bytes line, int64_t now_ms) {
    begin_step(dialogue, step_of(line), now_ms);
    if (dialogue->step == BSK_SMTP_QUIT) return;
    dialogue->status = 0; /* libcurl goes on after some failures, as with HELO after EHLO */
    dialogue->words[0] = '\0';
    if (dialogue->step == BSK_SMTP_RCPT)
        bsk_copy_line(dialogue->recipient, sizeof dialogue->recipient,
                      rest_of(line, strlen(steps[BSK_SMTP_RCPT].command)));
}

void bsk_smtp_sent_data(bsk_smtp_dialogue *dialogue, size_t size, int64_t now_ms) {
    if (!size) return;
    dialogue->unsent -= size < dialogue->unsent ? size : dialogue->unsent;
    begin_step(dialogue, dialogue->unsent ? BSK_SMTP_BLOCK : BSK_SMTP_END, now_ms);
}

void bsk_smtp_heard(bsk_smtp_dialogue *dialogue, bsk_bytes line) {
    int64_t status;
    if (dialogue->step == BSK_SMTP_QUIT || line.size < CODE_SIZE ||
        !bsk_read_integer((bsk_bytes){line.data, CODE_SIZE}, &status) || status < 400)
        return;
    dialogue->status = (int)status;
    dialogue->failed_step = dialogue->step;
    size_t size = strlen(dialogue->words);
    if (size && size + 1 < sizeof dialogue->words) dialogue->words[size++] = ' ';
    bsk_copy_line(dialogue->words + size, sizeof dialogue->words - size,
                  rest_of(line, CODE_SIZE + 1));
}

bsk_err bsk_smtp_check_deadline(const bsk_smtp_dialogue *dialogue, int64_t now_ms) {
    if (now_ms < dialogue->deadline_ms) return BSK_OK;
    return bsk_fail(BSK_ETIMEOUT, "waited %d s for %s", steps[dialogue->step].timeout_ms / 1000,
                    steps[dialogue->step].awaited);
}

bool bsk_smtp_is_refused(const bsk_smtp_dialogue *dialogue) {
    return dialogue->status / 100 == 5 && dialogue->failed_step != BSK_SMTP_SESSION;
}
