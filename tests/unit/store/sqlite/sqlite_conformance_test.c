/* On the real disk, through the default VFS. */
#include "support/check.h"
#include "support/conformance.h"
#include "support/folder.h"
#include <busker/sqlite.h>

static void *make_folder(void) {
    static test_folder folder;
    folder = folder_make();
    return &folder;
}

static bsk_err open_store(void *folder, bsk_store **out) {
    return bsk_sqlite_open(((test_folder *)folder)->path, NULL, out);
}

static bsk_err open_capped(void *folder, uint64_t max_bytes, bsk_store **out) {
    return bsk_sqlite_open(((test_folder *)folder)->path,
                           BSK_OPTIONS(bsk_sqlite_options, .max_bytes = max_bytes), out);
}

static void remove_folder(void *folder) {
    folder_remove(folder);
}

int main(void) {
    return run_conformance(&(store_engine){make_folder, open_store, remove_folder, open_capped});
}
