/* The mail storage. */
#include "base/clock.h"
#include "base/options.h"
#include "effects/email.h"
#include "effects/smtp_dialogue.h"
#include "effects/transfer.h"

#define SCHEMES "smtp,smtps"

/* To libcurl, connecting includes the greeting, for which RFC 5321 allows five minutes. Its timeout
 * for each reply, two minutes by default, must not come before those of smtp_dialogue.c. */
enum { CONNECT_TIMEOUT_MS = 5 * 60000, BEYOND_ANY_STEP_S = 11 * 60 };

typedef struct {
    bsk_storage storage;
    bsk_transfer_pool *transfers;
    bsk_target target;
    bsk_email_sender sender;
    char *name, *user, *password;
    bool plaintext;
} smtp_storage;

/* One mail on its way. */
typedef struct {
    bsk_bytes unread; /* by libcurl */
    bsk_smtp_dialogue dialogue;
} delivery;

static size_t read_message(char *out, size_t one, size_t room, void *user) {
    (void)one;
    bsk_bytes *unread = &((delivery *)user)->unread;
    size_t size = BSK_MIN(room, unread->size);
    bsk_put(out, (bsk_bytes){unread->data, size});
    *unread = (bsk_bytes){(const char *)unread->data + size, unread->size - size};
    return size;
}

static int64_t now_ms(void) {
    return bsk_real_ns() / BSK_MS_NS;
}

/* Only libcurl's debug callback shows the commands that it sends. */
static int follow(CURL *curl, curl_infotype kind, char *data, size_t size, void *user) {
    (void)curl;
    bsk_smtp_dialogue *dialogue = user;
    bsk_bytes bytes = {data, size};
    if (kind == CURLINFO_HEADER_OUT) bsk_smtp_sent_command(dialogue, bytes, now_ms());
    else if (kind == CURLINFO_DATA_OUT) bsk_smtp_sent_data(dialogue, size, now_ms());
    else if (kind == CURLINFO_HEADER_IN) bsk_smtp_heard(dialogue, bytes);
    return 0;
}

static bsk_err check_deadline(void *dialogue) {
    return bsk_smtp_check_deadline(dialogue, now_ms());
}

static bsk_err explain(bsk_err err, const bsk_smtp_dialogue *dialogue) {
    if (!dialogue->status) return err;
    if (err == BSK_EDENIED) return bsk_wrap(err, "status %d", dialogue->status);
    if (!bsk_smtp_is_refused(dialogue))
        return bsk_fail(BSK_EFAILED, "status %d: %s", dialogue->status, dialogue->words);
    bool of_recipient = dialogue->failed_step == BSK_SMTP_RCPT;
    return bsk_storage_refuse(bsk_fail(BSK_EFAILED, "status %d%s%s: %s", dialogue->status,
                                       of_recipient ? " for " : "",
                                       of_recipient ? dialogue->recipient : "", dialogue->words));
}

static bsk_err deliver(const smtp_storage *smtp, const bsk_written_email *written) {
    bsk_transfer *transfer = bsk_transfer_begin(smtp->transfers, &smtp->target);
    if (!transfer) return bsk_no_memory();
    delivery mail = {bsk_buffer_bytes(&written->message),
                     bsk_smtp_dialogue_begin(written->message.size)};
    transfer->watch = check_deadline;
    transfer->user = &mail.dialogue;
    BSK_SET(transfer, CURLOPT_DEBUGFUNCTION, follow);
    BSK_SET(transfer, CURLOPT_DEBUGDATA, &mail.dialogue);
    BSK_SET(transfer, CURLOPT_VERBOSE, 1L);
    BSK_SET(transfer, CURLOPT_SERVER_RESPONSE_TIMEOUT, (long)BEYOND_ANY_STEP_S);
    BSK_SET(transfer, CURLOPT_USE_SSL, (long)(smtp->plaintext ? CURLUSESSL_NONE : CURLUSESSL_ALL));
    BSK_SET(transfer, CURLOPT_USERNAME, smtp->user);
    BSK_SET(transfer, CURLOPT_PASSWORD, smtp->password);
    BSK_SET(transfer, CURLOPT_MAIL_FROM, smtp->sender.address);
    BSK_SET(transfer, CURLOPT_MAIL_RCPT, written->recipients);
    BSK_SET(transfer, CURLOPT_UPLOAD, 1L);
    BSK_SET(transfer, CURLOPT_INFILESIZE_LARGE, (curl_off_t)written->message.size);
    BSK_SET(transfer, CURLOPT_READFUNCTION, read_message);
    BSK_SET(transfer, CURLOPT_READDATA, &mail);
    bsk_err err = bsk_transfer_run(transfer);
    if (err) err = bsk_wrap(explain(err, &mail.dialogue), "SMTP to %s", smtp->target.server);
    bsk_transfer_end(smtp->transfers, transfer);
    return err;
}

static bsk_err handle(const bsk_storage *self, const bsk_intent *intent, bool sending) {
    const smtp_storage *smtp = BSK_CONTAINER(self, const smtp_storage, storage);
    bsk_arena arena;
    const Busker__V1__Email *email;
    bsk_written_email written = {0};
    bsk_err err = bsk_unpack_email(intent, &arena, &email);
    if (!err) err = bsk_email_check(email);
    if (!err && sending)
        err = bsk_email_write(&written, &smtp->sender, email, intent->stable_key, time(NULL));
    if (!err && sending) err = deliver(smtp, &written);
    bsk_written_email_free(&written);
    bsk_arena_free(&arena);
    return err ? bsk_wrap(err, "%s", self->name) : BSK_OK;
}

static bsk_err check(const bsk_storage *self, const bsk_intent *intent) {
    return handle(self, intent, false);
}

static bsk_err apply(const bsk_storage *self, const bsk_intent *intent) {
    return handle(self, intent, true);
}

bsk_err bsk_smtp_open(const char *url, const char *sender, const bsk_smtp_options *options,
                      bsk_storage **out) {
    *out = NULL;
    bsk_smtp_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    smtp_storage *smtp = bsk_zalloc(NULL, sizeof *smtp);
    if (!smtp) return bsk_no_memory();
    bsk_transfer_options limits = {SCHEMES, given.ca_file, NULL, given.timeout_ms,
                                   BSK_OR(given.connect_timeout_ms, CONNECT_TIMEOUT_MS)};
    err = bsk_transfer_pool_open(&limits, &smtp->transfers);
    if (!err) err = bsk_target_of(NULL, bsk_text(url), SCHEMES, &smtp->target);
    if (!err) err = bsk_keep_text(sender, &smtp->sender.address);
    if (!err) err = bsk_keep_text(given.sender_name, &smtp->sender.name);
    if (!err) err = bsk_email_sender_check(&smtp->sender);
    if (!err) err = bsk_keep_text(given.user, &smtp->user);
    if (!err) err = bsk_keep_text(given.password, &smtp->password);
    if (!err) err = bsk_keep_text(BSK_OR(given.name, BSK_MAIL), &smtp->name);
    smtp->plaintext = given.plaintext;
    smtp->storage = (bsk_storage){sizeof(bsk_storage), smtp->name, apply, check, NULL};
    if (err) bsk_smtp_close(&smtp->storage);
    else *out = &smtp->storage;
    return err;
}

void bsk_smtp_close(bsk_storage *storage) {
    if (!storage) return;
    smtp_storage *smtp = BSK_CONTAINER(storage, smtp_storage, storage);
    bsk_transfer_pool_close(smtp->transfers);
    bsk_free(NULL, smtp->sender.address);
    bsk_free(NULL, smtp->sender.name);
    bsk_free(NULL, smtp->user);
    bsk_free(NULL, smtp->password);
    bsk_free(NULL, smtp->name);
    bsk_free(NULL, smtp);
}
