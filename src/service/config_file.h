/* An INI file as a list of entries, each of which knows its line. It gives them no meaning. */
#ifndef SERVICE_CONFIG_FILE_H
#define SERVICE_CONFIG_FILE_H

#include <busker/error.h>

typedef struct {
    char *section; /* "" before the first */
    char *key, *value;
    char *path; /* the value as a path or an ipc:// URL, taken as relative to the file */
    int line, section_line;
} config_entry;

/* Zeroed, it is a file with nothing in it. */
typedef struct {
    const char *name;
    config_entry *entries;
    size_t count;
} config_file;

/* It borrows the name. Free it whatever the result. */
bsk_err config_read(const char *name, config_file *out);
void config_free(config_file *file);

/* The first entry with that key, or NULL. */
const config_entry *config_find(const config_file *file, const char *section, const char *key);

/* Unless err is BSK_OK, puts "FILE:LINE: " before the detail. Returns err. */
bsk_err config_blame(const config_file *file, int line, bsk_err err);

#define CONFIG_EACH(entry, file)                                          \
    for (const config_entry *entry = (file)->entries,                     \
                            *end_ = entry ? entry + (file)->count : NULL; \
         entry != end_; entry++)

#endif
