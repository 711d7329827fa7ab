#include "support/folder.h"

#include "support/check.h"
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

test_folder folder_make(void) {
    test_folder folder;
    const char *parent = getenv("TMPDIR");
    snprintf(folder.path, sizeof folder.path, "%s/busker-XXXXXX", parent ? parent : "/tmp");
    assert_non_null(mkdtemp(folder.path));
    return folder;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk) {
    (void)status, (void)type, (void)walk;
    return remove(path);
}

void folder_remove(const test_folder *folder) {
    assert_int_equal(nftw(folder->path, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}
