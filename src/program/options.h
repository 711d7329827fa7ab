/* Options described by tables, from which they are both parsed and explained. */
#ifndef PROGRAM_OPTIONS_H
#define PROGRAM_OPTIONS_H

#include <busker/error.h>

/* Borrowed texts. `items` is the owner's to free, and ends in NULL unless the list is empty. */
typedef struct {
    char **items;
    size_t count;
} text_list;

/* The texts with spaces between, or NULL if there are none. The caller frees it. */
bsk_err text_list_join(const text_list *list, char **out);

/* A table ends in a row with no name. */
typedef struct {
    const char *name;
    const char *value; /* what the help calls its value; NULL for a flag */
    const char *help;  /* may have several lines */

    /* Where the value goes, which also says how it is read. Set exactly one. */
    bool *flag;
    const char **text;
    text_list *list; /* the option may be repeated */
    uint64_t *count;
    uint64_t *size;
    int64_t *ms;
    int64_t *us;
    unsigned *choice; /* the place, from 0, of one of the words in `value`, as in "text|json" */

    bsk_err (*check)(const char *text); /* optional, for a text or a list */
    uint64_t max; /* of a count, a size or a duration in ms; 0 means no limit */
    bool path;    /* in a configuration file, it is relative to that file */
    bool zero;    /* allows 0, which as a duration is stored as BSK_NONE */
    bool forever; /* allows the duration `forever`, stored as BSK_FOREVER */
    char letter;
} option;

/* A list of groups ends in one with no table. Where two share a name, the earlier has it. */
typedef struct {
    const char *title;
    const option *table;
} option_group;

typedef enum {
    OPTIONS_ANYWHERE, /* up to `--` */
    OPTIONS_FIRST,    /* up to the first operand */
} option_placement;

/* Stores the options of argv, from argv[1], and appends the other arguments to `operands`.
 * Wrong usage gives BSK_EINVAL. */
bsk_err options_parse(int argc, char **argv, const option_group *groups, option_placement placement,
                      text_list *operands);

/* The row of that name, or NULL. */
const option *options_find(const option_group *groups, const char *name);

/* Whether the latest options_parse has set it. */
bool option_was_given(const option *row);

/* Stores a value from elsewhere, and borrows it. For a flag it is yes or no, true or false, or on
 * or off. The error does not name the option. */
bsk_err option_set(const option *row, char *text);

/* The same, but stores nothing. */
bsk_err option_try(const option *row, char *text);

/* Frees the lists that parsing has filled. */
void options_free(const option_group *groups);

/* Prints each group's title and options to standard output. */
void options_print(const option_group *groups);

#endif
