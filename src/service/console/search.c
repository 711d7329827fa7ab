#include "search.h"

#include <stdlib.h>
#include <string.h>
#include <unicase.h>

/* Many times quicker than libunistring, which matters for 100,000 names. */
static char *fold_ascii(const char *text) {
    char *folded = strdup(text);
    for (char *at = folded; at && *at; at++)
        if (*at >= 'A' && *at <= 'Z') *at += 'a' - 'A';
    return folded;
}

char *search_fold(const char *text) {
    const uint8_t *bytes = (const uint8_t *)text, *at = bytes;
    while (*at && *at < 0x80) at++;
    if (!*at) return fold_ascii(text);
    size_t size;
    return (char *)u8_casefold(bytes, strlen(text) + 1, NULL, UNINORM_NFKC, NULL, &size);
}

/* NFKC has turned no-break spaces and their like into plain ones. */
bsk_err search_init(search *self, const char *typed) {
    *self = (search){.words = search_fold(typed ? typed : ""), .is_empty = true};
    if (!self->words) return bsk_fail(BSK_ENOMEM, "out of memory");
    self->size = strlen(self->words);
    for (size_t i = 0; i < self->size; i++) {
        if ((unsigned char)self->words[i] <= ' ') self->words[i] = '\0';
        else self->is_empty = false;
    }
    return BSK_OK;
}

void search_free(search *self) {
    free(self->words);
}

bool search_matches(const search *self, const char *address, const char *group) {
    for (const char *word = self->words; word < self->words + self->size; word += strlen(word) + 1)
        if (!strstr(address, word) && !strstr(group, word)) return false;
    return true;
}
