/* What Jansson 2.13 lacks; see document.h. */
#include "program/document.h"

#if JANSSON_VERSION_HEX < 0x020e00
#include <stdlib.h>
#include <string.h>

/* For the caller to free; NULL if there is no memory. */
static char *terminated(const char *name, size_t size) {
    static const char replacement[] = "\xef\xbf\xbd";
    char *text = malloc(size * strlen(replacement) + 1), *end = text;
    if (!text) return NULL;
    for (size_t i = 0; i < size; i++) {
        if (name[i]) *end++ = name[i];
        else end = stpcpy(end, replacement);
    }
    *end = '\0';
    return text;
}

/* Jansson takes a NULL name as a failure. */
json_t *json_object_getn(const json_t *object, const char *name, size_t size) {
    char *text = terminated(name, size);
    json_t *value = json_object_get(object, text);
    free(text);
    return value;
}

int json_object_setn_new(json_t *object, const char *name, size_t size, json_t *value) {
    char *text = terminated(name, size);
    int failure = json_object_set_new(object, text, value);
    free(text);
    return failure;
}
#endif
