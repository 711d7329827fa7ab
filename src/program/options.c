#include "program/options.h"

#include "base/buffer.h"
#include "program/units.h"

#include <assert.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

enum { MAX_OPTIONS = 96, OPERAND = 1, FIRST_LONG = 256, HELP_COLUMN = 28 };

/* The tables as getopt_long wants them. */
typedef struct {
    const option *rows[MAX_OPTIONS];
    struct option longs[MAX_OPTIONS + 1];
    char letters[2 * MAX_OPTIONS + 3];
    int count;
} grammar;

static const option *rows_given[MAX_OPTIONS + 1]; /* ends in NULL */

bsk_err text_list_join(const text_list *list, char **out) {
    bsk_buffer joined = {0};
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < list->count; i++) {
        err = bsk_buffer_append(&joined, NULL, bsk_text(list->items[i]));
        if (!err)
            err = bsk_buffer_append(&joined, NULL, (bsk_bytes){i + 1 < list->count ? " " : "", 1});
    }
    if (err) bsk_buffer_free(&joined, NULL);
    *out = (char *)joined.data;
    return err;
}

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
    if (row->max && (uint64_t)value > row->max * (row->ms ? 1 : 1000))
        return bsk_fail(BSK_EINVAL, "must be at most %s", print_duration((int64_t)row->max).text);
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

static bool find_word(const char *words, const char *text, unsigned *place) {
    for (unsigned i = 0; *words; i++) {
        size_t length = strcspn(words, "|");
        if (length == strlen(text) && strncasecmp(words, text, length) == 0) {
            *place = i;
            return true;
        }
        words += length + (words[length] == '|');
    }
    return false;
}

static bsk_err set_flag(const option *row, const char *text) {
    unsigned place;
    if (!find_word("no|yes|false|true|off|on", text, &place))
        return bsk_fail(BSK_EINVAL, "'%s' is neither yes nor no", text);
    *row->flag = place % 2;
    return BSK_OK;
}

bsk_err option_set(const option *row, char *text) {
    bsk_err err = row->check ? row->check(text) : BSK_OK;
    if (err) return err;
    if (row->flag) return set_flag(row, text);
    if (row->list) return append(row->list, text);
    if (row->ms || row->us) return set_duration(row, text);
    if (row->count || row->size) return set_amount(row, text);
    assert(row->text || row->choice);
    if (row->text) *row->text = text;
    else if (!find_word(row->value, text, row->choice))
        return bsk_fail(BSK_EINVAL, "'%s' is not one of %s", text, row->value);
    return BSK_OK;
}

bsk_err option_try(const option *row, char *text) {
    if (row->text || row->list) return row->check ? row->check(text) : BSK_OK;
    option copy = *row;
    copy.flag = row->flag ? &(bool){0} : NULL;
    copy.choice = row->choice ? &(unsigned){0} : NULL;
    copy.count = row->count ? &(uint64_t){0} : NULL;
    copy.size = row->size ? &(uint64_t){0} : NULL;
    copy.ms = row->ms ? &(int64_t){0} : NULL;
    copy.us = row->us ? &(int64_t){0} : NULL;
    return option_set(&copy, text);
}

/* The row's entry in rows_given, or else the NULL at the end. */
static const option **place_of(const option *row) {
    const option **place = rows_given;
    while (*place && *place != row) place++;
    return place;
}

bool option_was_given(const option *row) {
    return *place_of(row);
}

static bsk_err set(const option *row, char *text) {
    *place_of(row) = row;
    char yes[] = "yes";
    bsk_err err = option_set(row, row->flag ? yes : text);
    return err ? bsk_wrap(err, "--%s", row->name) : BSK_OK;
}

const option *options_find(const option_group *groups, const char *name) {
    for (; groups->table; groups++)
        for (const option *row = groups->table; row->name; row++)
            if (strcmp(row->name, name) == 0) return row;
    return NULL;
}

static bool is_hidden(const option_group *groups, const option *row) {
    return options_find(groups, row->name) != row;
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
            if (!is_hidden(groups, row)) learn(&known, row);

    bsk_err err = BSK_OK;
    memset(rows_given, 0, sizeof rows_given);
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
    if (column > HELP_COLUMN - 2) {
        putchar('\n');
        column = 0;
    }
    for (const char *line = row->help; *line; column = 0) {
        int length = (int)strcspn(line, "\n");
        printf("%*s%.*s\n", HELP_COLUMN - column, "", length, line);
        line += length + (line[length] == '\n');
    }
}

void options_print(const option_group *groups) {
    for (const option_group *group = groups; group->table; group++) {
        if (group->title) printf("\n%s:\n", group->title);
        for (const option *row = group->table; row->name; row++)
            if (!is_hidden(groups, row)) print_row(row);
    }
}
