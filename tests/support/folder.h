/* A temporary folder, under $TMPDIR or /tmp. */
#ifndef SUPPORT_FOLDER_H
#define SUPPORT_FOLDER_H

typedef struct {
    char path[256];
} test_folder;

test_folder folder_make(void);

/* Removes it with all that it holds. */
void folder_remove(const test_folder *folder);

#endif
