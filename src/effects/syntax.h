/* What URLs, HTTP and mail share in checking and writing text. None of it heeds the locale. */
#ifndef BSK_EFFECTS_SYNTAX_H
#define BSK_EFFECTS_SYNTAX_H

#include <busker/bytes.h>
#include <curl/curl.h>

/* An ASCII letter or digit, or one of `marks`. */
bool bsk_is_plain(uint8_t byte, const char *marks);

/* Not empty, and plain throughout. */
bool bsk_is_word(bsk_bytes text, const char *marks);

/* Whether it has a control character other than a tab. */
bool bsk_has_controls(bsk_bytes text);

/* Leaves the list as it was after a failure. */
bsk_err bsk_add_line(struct curl_slist **list, const char *format, ...) BSK_PRINTF(2, 3);

/* For an error's text: a short, harmless copy of what was refused. */
typedef struct {
    char text[96];
} bsk_excerpt;

bsk_excerpt bsk_excerpt_of(bsk_bytes text);

#endif
