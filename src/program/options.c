#include "program/options.h"

#include "program/units.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_OPTIONS = 64, OPERAND = 1, FIRST_LONG = 256, HELP_COLUMN = 28 };

/* The tables as getopt_long wants them. */
typedef struct {
    const option *rows[MAX_OPTIONS];
    struct option longs[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 3];
    int count;
} grammar;

static bsk_err append(text_list *list, char *text) {
    char **items = reallocarray(list->items, list->count + 2, sizeof *items);
    if (!items) return bsk_fail(BSK_ENOMEM, "out of memory");
    items[list->count++] = text;
    items[list->count] = NULL;
    list->items = items;
    return BSK_OK;
}

static bsk_err set_duration(const option *row, const char *text) {
    int64_t value = BSK_FOREVER;
    if (!row->forever || strcmp(text, "forever") != 0) {
        bsk_err err = row->ms ? parse_duration_ms(text, &value) : parse_duration_us(text, &value);
        if (err) return err;
    }
    if (!value && !row->zero) return bsk_fail(BSK_EINVAL, "must be more than 0");
    *(row->ms ? row->ms : row->us) = value ? value : BSK_NONE;
    return BSK_OK;
}

static bsk_err set_amount(const option *row, const char *text) {
    uint64_t value = 0;
    bsk_err err = row->size ? parse_size(text, &value) : parse_count(text, &value);
    if (err) return err;
    if (!value && !row->zero) return bsk_fail(BSK_EINVAL, "must be more than 0");
    if (row->max && value > row->max)
        return row->size ? bsk_fail(BSK_EINVAL, "must be at most %s", print_size(row->max).text)
                         : bsk_fail(BSK_EINVAL, "must be at most %" PRIu64, row->max);
    *(row->size ? row->size : row->count) = value;
    return BSK_OK;
}

static bsk_err set(const option *row, char *text) {
    bsk_err err = BSK_OK;
    if (row->flag) *row->flag = true;
    else if (row->text) *row->text = text;
    else if (row->list) err = append(row->list, text);
    else if (row->ms || row->us) err = set_duration(row, text);
    else err = set_amount(row, text);
    return err ? bsk_wrap(err, "--%s", row->name) : BSK_OK;
}

static bool is_hidden(const option_group *groups, const option_group *own, const option *row) {
    for (; groups != own; groups++)
        for (const option *earlier = groups->table; earlier->name; earlier++)
            if (strcmp(earlier->name, row->name) == 0) return true;
    return false;
}

static void learn(grammar *known, const option *row) {
    assert(known->count < MAX_OPTIONS);
    int argument = row->value ? required_argument : no_argument;
    int code = row->letter ? row->letter : FIRST_LONG + known->count;
    known->rows[known->count] = row;
    known->longs[known->count++] = (struct option){row->name, argument, NULL, code};
    if (!row->letter) return;
    char *end = strchr(known->letters, '\0');
    end[0] = row->letter;
    if (row->value) end[1] = ':';
}

static const option *row_of(const grammar *known, int code) {
    for (int i = 0; i < known->count; i++)
        if (known->longs[i].val == code) return known->rows[i];
    return NULL;
}

static bsk_err refuse(const grammar *known, const char *argument) {
    const option *row = row_of(known, optopt);
    if (!row) return bsk_fail(BSK_EINVAL, "unknown option '%s'; see --help", argument);
    if (row->value) return bsk_fail(BSK_EINVAL, "--%s needs a value: %s", row->name, row->value);
    return bsk_fail(BSK_EINVAL, "--%s takes no value", row->name);
}

bsk_err options_parse(int argc, char **argv, const option_group *groups, option_placement placement,
                      text_list *operands) {
    /* '-' reports operands in place, '+' stops at the first, and ':' keeps getopt quiet. */
    grammar known = {.letters = {placement == OPTIONS_FIRST ? '+' : '-', ':'}};
    for (const option_group *group = groups; group->table; group++)
        for (const option *row = group->table; row->name; row++)
            if (!is_hidden(groups, group, row)) learn(&known, row);

    bsk_err err = BSK_OK;
    optind = 0; /* starts getopt afresh */
    while (!err) {
        const char *argument = argv[optind ? optind : 1];
        int code = getopt_long(argc, argv, known.letters, known.longs, NULL);
        if (code == -1) break;
        const option *row = row_of(&known, code);
        if (code == OPERAND) err = append(operands, optarg);
        else if (row) err = set(row, optarg);
        else err = refuse(&known, argument);
    }
    for (int i = optind; !err && i < argc; i++) err = append(operands, argv[i]);
    return err;
}

void options_free(const option_group *groups) {
    for (; groups->table; groups++)
        for (const option *row = groups->table; row->name; row++) {
            if (!row->list) continue;
            free(row->list->items);
            *row->list = (text_list){0};
        }
}

static void print_row(const option *row) {
    int column = row->letter ? printf("  -%c, ", row->letter) : printf("  ");
    column += printf("--%s %s", row->name, row->value ? row->value : "");
    for (const char *line = row->help; *line; column = 0) {
        int length = (int)strcspn(line, "\n");
        printf("%*s%.*s\n", column < HELP_COLUMN ? HELP_COLUMN - column : 1, "", length, line);
        line += length + (line[length] == '\n');
    }
}

void options_print(const option_group *groups) {
    for (const option_group *group = groups; group->table; group++) {
        if (group->title) printf("\n%s:\n", group->title);
        for (const option *row = group->table; row->name; row++)
            if (!is_hidden(groups, group, row)) print_row(row);
    }
}
