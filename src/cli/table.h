/* A list of JSON objects, printed one to a line or as an aligned table of some of their fields. */
#ifndef CLI_TABLE_H
#define CLI_TABLE_H

#include "base/buffer.h"
#include "program/options.h"

#include <jansson.h>

typedef enum {
    CELL_TEXT,         /* a string, or a boolean as yes or no */
    CELL_NUMBER,       /* an integer, a real, or an array's length */
    CELL_COUNT_IF_ANY, /* an integer; an optional column of zeros is left out */
    CELL_BYTES,
    CELL_AGE,  /* of a time in RFC 3339 */
    CELL_WAIT, /* until such a time */
} cell_kind;

/* A list of them ends in one with no title. */
typedef struct {
    const char *title;
    const char *field; /* or OBJECT.FIELD */
    cell_kind kind;
    bool optional; /* left out if every row has nothing, or false */
} column;

/* --json, and what it has set. */
extern const option table_options[];
extern bool table_as_json;

enum { MOST_COLUMNS = 20 };

/* For rows that are too many to hold as JSON. Start from {.columns = …}. */
typedef struct {
    const column *columns;
    bsk_buffer cells; /* line after line, each cell ending in a NUL */
    int widths[MOST_COLUMNS];
    bool shown[MOST_COLUMNS];
} table;

/* With --json it prints the row at once. */
bsk_err table_add(table *self, const json_t *row);

/* Frees the table, having printed it unless there is an error, which it passes on. */
bsk_err table_finish(table *self, bsk_err err);

/* The titles come first, even with no rows. */
bsk_err table_print(const column *columns, const json_t *rows);

/* One object, as a line for each field. */
bsk_err table_print_record(const column *fields, const json_t *row);

#endif
