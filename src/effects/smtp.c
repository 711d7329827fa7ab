/* The mail storage. */
#include "base/options.h"
#include "effects/email.h"
#include "effects/transfer.h"

#define SCHEMES "smtp,smtps"

typedef struct {
    bsk_storage storage;
    bsk_transfer_pool *transfers;
    bsk_target target;
    bsk_email_sender sender;
    char *name, *user, *password;
    bool plaintext;
} smtp_storage;

/* Quoted-printable keeps every line short and in ASCII. */
static CURLcode fill_body(curl_mime *mime, const bsk_written_email *written) {
    curl_mimepart *part = mime ? curl_mime_addpart(mime) : NULL;
    if (!part) return CURLE_OUT_OF_MEMORY;
    CURLcode code = curl_mime_data(part, (const char *)written->text.data, written->text.size);
    if (!code) code = curl_mime_type(part, "text/plain; charset=UTF-8");
    return code ? code : curl_mime_encoder(part, "quoted-printable");
}

static bsk_err deliver(const smtp_storage *smtp, const bsk_written_email *written) {
    bsk_transfer *transfer = bsk_transfer_begin(smtp->transfers, &smtp->target);
    if (!transfer) return bsk_no_memory();
    curl_mime *mime = curl_mime_init(transfer->curl);
    if (!transfer->code) transfer->code = fill_body(mime, written);
    BSK_SET(transfer, CURLOPT_USE_SSL, (long)(smtp->plaintext ? CURLUSESSL_NONE : CURLUSESSL_ALL));
    BSK_SET(transfer, CURLOPT_USERNAME, smtp->user);
    BSK_SET(transfer, CURLOPT_PASSWORD, smtp->password);
    BSK_SET(transfer, CURLOPT_MAIL_FROM, smtp->sender.address);
    BSK_SET(transfer, CURLOPT_MAIL_RCPT, written->recipients);
    BSK_SET(transfer, CURLOPT_HTTPHEADER, written->headers);
    BSK_SET(transfer, CURLOPT_MIMEPOST, mime);
    bsk_err err = bsk_transfer_run(transfer);
    long status = bsk_transfer_status(transfer);
    if (err == BSK_ENET && status >= 400) err = bsk_wrap(BSK_EFAILED, "status %ld", status);
    curl_mime_free(mime);
    bsk_transfer_end(smtp->transfers, transfer);
    return err ? bsk_wrap(err, "SMTP to %s", smtp->target.server) : BSK_OK;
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
                                   given.connect_timeout_ms};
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
