/* Finding names by what a user typed, whatever their case or Unicode form. */
#ifndef SERVICE_CONSOLE_SEARCH_H
#define SERVICE_CONSOLE_SEARCH_H

#include <busker/error.h>
#include <stdbool.h>
#include <stddef.h>

/* The text with its case folded, in NFKC; or NULL if memory ran out. The caller frees it. */
char *search_fold(const char *text);

typedef struct {
    char *words; /* folded, each ended by a NUL; some may be empty */
    size_t size;
    bool is_empty; /* only spaces were typed, so everything matches */
} search;

/* `typed` may be NULL. Call search_free even after a failure. */
bsk_err search_init(search *self, const char *typed);
void search_free(search *self);

/* Whether each word is part of one of these two folded names. */
bool search_matches(const search *self, const char *address, const char *group);

#endif
