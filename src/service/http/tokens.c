#include "tokens.h"

#include "program/token.h"

#include <stdio.h>
#include <strings.h>

void tokens_replace(token_store *self, bsk_rights *rights, bool has_any) {
    pthread_mutex_lock(&self->lock);
    bsk_rights *old = self->rights;
    self->rights = rights;
    self->in_use |= has_any;
    pthread_mutex_unlock(&self->lock);
    bsk_rights_free(old);
}

bool tokens_in_use(token_store *self) {
    pthread_mutex_lock(&self->lock);
    bool in_use = self->in_use;
    pthread_mutex_unlock(&self->lock);
    return in_use;
}

bsk_err tokens_identify(token_store *self, const char *authorization, http_caller *out) {
    static const char scheme[] = "Bearer ";
    *out = (http_caller){0};
    if (!authorization || !tokens_in_use(self)) return BSK_OK;
    if (strncasecmp(authorization, scheme, strlen(scheme)) != 0) return BSK_OK;
    const char *token = authorization + strlen(scheme);
    token += strspn(token, " ");
    out->hash = token_hash((bsk_bytes){token, strcspn(token, " \t")});
    pthread_mutex_lock(&self->lock);
    const char *name = bsk_rights_name(self->rights, &out->hash);
    if (name) snprintf(out->name, sizeof out->name, "%s", name);
    pthread_mutex_unlock(&self->lock);
    return *out->name ? BSK_OK : bsk_fail(BSK_EDENIED, "that token is unknown, or was revoked");
}

/* With the lock held. A token that has moved to another section has another name. */
static bsk_err check_unchanged(const token_store *self, const http_caller *caller) {
    const char *name = bsk_rights_name(self->rights, &caller->hash);
    if (name && strcmp(name, caller->name) == 0) return BSK_OK;
    return bsk_fail(BSK_EDENIED, "the token of %s has been revoked", caller->name);
}

bsk_err tokens_check_publish(token_store *self, const http_caller *caller, const char *address,
                             bsk_bytes key) {
    if (!*caller->name) return BSK_OK;
    pthread_mutex_lock(&self->lock);
    bsk_err err = check_unchanged(self, caller);
    if (!err) err = bsk_rights_check_publish(self->rights, &caller->hash, address, key);
    pthread_mutex_unlock(&self->lock);
    return err;
}

bsk_err tokens_check_consume(token_store *self, const http_caller *caller, const char *address) {
    if (!*caller->name) return BSK_OK;
    pthread_mutex_lock(&self->lock);
    bsk_err err = check_unchanged(self, caller);
    if (!err) err = bsk_rights_check_consume(self->rights, &caller->hash, address);
    pthread_mutex_unlock(&self->lock);
    return err;
}
