#include "store/sqlite/scrub.h"

#include "store/sqlite/files.h"

enum {
    PAGE = BSK_SQL_PAGE_BYTES,
    FRAME_BYTES = 24 + PAGE,
    MAP_ENTRY_BYTES = 5,
    MAP_SPAN = PAGE / MAP_ENTRY_BYTES + 1, /* a pointer map page, and the pages that it describes */
    OVERFLOW_BYTES = PAGE - 4,
    LEAST_LOCAL_BYTES = (PAGE - 12) * 32 / 255 - 23,
    MOST_TABLE_LOCAL_BYTES = PAGE - 35,
    MOST_INDEX_LOCAL_BYTES = (PAGE - 12) * 64 / 255 - 23,
    BLOCK_BYTES = BSK_SQL_BLOCK_BYTES,
};

/* What the pointer map says of a page, and a b-tree page's first byte. */
enum { ROOT = 1, FIRST_OVERFLOW = 3, LATER_OVERFLOW = 4, BRANCH_OR_LEAF = 5 };
enum { INDEX_BRANCH = 2, TABLE_BRANCH = 5, INDEX_LEAF = 10, TABLE_LEAF = 13 };

typedef struct {
    sqlite3_file *file;
    uint64_t bytes;
    int code; /* of the first call that failed; no more are made after it */
    bool changed;
    uint32_t map_number;
    uint8_t map[PAGE];
} scrubber;

static uint32_t big_endian(const uint8_t *at, int size) {
    uint32_t value = 0;
    while (size--) value = value << 8 | *at++;
    return value;
}

static uint64_t varint(const uint8_t **at) {
    uint64_t value = 0;
    for (int i = 0; i < 8; i++) {
        value = value << 7 | (**at & 0x7f);
        if (*(*at)++ < 0x80) return value;
    }
    return value << 8 | *(*at)++;
}

static uint64_t start_of(uint32_t page) {
    return (uint64_t)(page - 1) * PAGE;
}

static bool fetch(scrubber *s, uint64_t at, uint8_t *out, uint32_t size) {
    if (s->code || at + size > s->bytes) return false;
    s->code = s->file->pMethods->xRead(s->file, out, (int)size, (sqlite3_int64)at);
    return !s->code;
}

/* `old` is what the file holds there. */
static void zero(scrubber *s, uint64_t at, const uint8_t *old, uint32_t size) {
    if (s->code || memcmp(old, bsk_sql_zeros, size) == 0) return;
    s->code = s->file->pMethods->xWrite(s->file, bsk_sql_zeros, (int)size, (sqlite3_int64)at);
    s->changed = true;
}

/* 0 for a page that the pointer map does not describe. */
static int kind_of(scrubber *s, uint32_t page, uint32_t *parent) {
    if (page < 3) return 0;
    uint32_t map = page - (page - 2) % MAP_SPAN;
    if (map == page || (map != s->map_number && !fetch(s, start_of(map), s->map, PAGE))) return 0;
    s->map_number = map;
    const uint8_t *entry = s->map + (size_t)(page - map - 1) * MAP_ENTRY_BYTES;
    *parent = big_endian(entry + 1, 4);
    return entry[0];
}

/* A reused page keeps its old bytes after the end of an overflow chain. Each link must agree with
 * the pointer map, so that damage cannot lead into another cell's pages. */
static void scrub_chain(scrubber *s, uint32_t from, uint32_t page, uint64_t bytes) {
    uint8_t data[PAGE];
    for (int kind = FIRST_OVERFLOW;; kind = LATER_OVERFLOW, bytes -= OVERFLOW_BYTES) {
        uint32_t parent = 0;
        bool is_last = bytes <= OVERFLOW_BYTES;
        if (kind_of(s, page, &parent) != kind || parent != from) return;
        if (!fetch(s, start_of(page), data, is_last ? PAGE : 4)) return;
        if (is_last) break;
        from = page;
        page = big_endian(data, 4);
    }
    uint32_t end = 4 + (uint32_t)bytes;
    if (big_endian(data, 4) == 0) zero(s, start_of(page) + end, data + end, PAGE - end);
}

typedef struct {
    uint32_t number, cell_count;
    const uint8_t *pointers;
    uint8_t data[PAGE + 32]; /* a damaged cell's header may run past the end */
} tree_page;

static uint32_t cell_at(const tree_page *page, size_t index) {
    return big_endian(page->pointers + 2 * index, 2);
}

static void scrub_overflow(scrubber *s, const tree_page *page, uint32_t cell) {
    int type = page->data[0];
    if (type == TABLE_BRANCH || cell >= PAGE) return;
    const uint8_t *at = page->data + cell + (type == INDEX_BRANCH ? 4 : 0);
    uint64_t size = varint(&at);
    uint64_t most_local = type == TABLE_LEAF ? MOST_TABLE_LOCAL_BYTES : MOST_INDEX_LOCAL_BYTES;
    /* Unless the remainder is too large to stay in the cell, it makes every overflow page full. */
    if (size <= most_local || size > s->bytes ||
        LEAST_LOCAL_BYTES + (size - LEAST_LOCAL_BYTES) % OVERFLOW_BYTES <= most_local)
        return;
    if (type == TABLE_LEAF) varint(&at); /* the rowid */
    if (at - page->data + LEAST_LOCAL_BYTES + 4 <= PAGE)
        scrub_chain(s, page->number, big_endian(at + LEAST_LOCAL_BYTES, 4),
                    size - LEAST_LOCAL_BYTES);
}

static void scrub_range(scrubber *s, const tree_page *page, uint32_t start, uint32_t end) {
    if (memcmp(page->data + start, bsk_sql_zeros, end - start) == 0) return;
    for (size_t i = 0; i < page->cell_count; i++)
        if (cell_at(page, i) >= start && cell_at(page, i) < end) return; /* damage */
    zero(s, start_of(page->number) + start, page->data + start, end - start);
}

static void scrub_page(scrubber *s, uint32_t number) {
    uint32_t parent;
    int kind = kind_of(s, number, &parent);
    if (kind != ROOT && kind != BRANCH_OR_LEAF) return;
    tree_page page = {.number = number};
    if (!fetch(s, start_of(number), page.data, PAGE)) return;
    int type = page.data[0];
    bool is_leaf = type == TABLE_LEAF || type == INDEX_LEAF;
    if (!is_leaf && type != TABLE_BRANCH && type != INDEX_BRANCH) return;
    uint32_t header_bytes = is_leaf ? 8 : 12, content = big_endian(page.data + 5, 2);
    page.cell_count = big_endian(page.data + 3, 2);
    page.pointers = page.data + header_bytes;
    uint32_t gap = header_bytes + 2 * page.cell_count;
    if (gap > content || content > PAGE) return;
    scrub_range(s, &page, gap, content);
    /* Each free block begins with the next one's place and its own size. */
    for (uint32_t block = big_endian(page.data + 1, 2), end = content;
         block >= end && block + 4 <= PAGE; block = big_endian(page.data + block, 2)) {
        end = block + big_endian(page.data + block + 2, 2);
        if (end < block + 4 || end > PAGE) return;
        scrub_range(s, &page, block + 4, end);
    }
    for (size_t i = 0; i < page.cell_count; i++) scrub_overflow(s, &page, cell_at(&page, i));
}

static void start(scrubber *s, sqlite3_file *file) {
    *s = (scrubber){file, .bytes = bsk_sql_file_bytes(file)};
}

static bsk_err finish(scrubber *s, bsk_sql *sql) {
    if (s->changed && !s->code) s->code = s->file->pMethods->xSync(s->file, SQLITE_SYNC_NORMAL);
    if (s->changed) sqlite3_db_release_memory(sql->db); /* its cache would write the bytes again */
    return bsk_sql_check(sql, s->code);
}

static uint64_t start_of_frame(int index) {
    return BSK_SQL_WAL_HEADER_BYTES + (uint64_t)index * FRAME_BYTES;
}

bsk_err bsk_sql_scrub_checkpointed(bsk_sql *sql, int frames) {
    enum { RECENT = 256 };
    uint32_t recent[RECENT] = {0}; /* small commits write the same few pages again and again */
    sqlite3_file *wal = bsk_sql_wal_file(sql);
    scrubber s;
    start(&s, bsk_sql_database_file(sql));
    for (int i = 0; !s.code && i < frames; i++) {
        uint8_t header[4] = {0};
        s.code = wal->pMethods->xRead(wal, header, sizeof header, (sqlite3_int64)start_of_frame(i));
        uint32_t page = big_endian(header, 4);
        if (recent[page % RECENT] != page) scrub_page(&s, page);
        recent[page % RECENT] = page;
    }
    return finish(&s, sql);
}

bsk_err bsk_sql_scrub_pages(bsk_sql *sql, uint32_t first, uint32_t last) {
    scrubber s;
    start(&s, bsk_sql_database_file(sql));
    for (uint32_t page = first; !s.code && page <= last; page++) scrub_page(&s, page);
    return finish(&s, sql);
}

bsk_err bsk_sql_scrub_wal(bsk_sql *sql, int frames) {
    uint8_t block[BLOCK_BYTES];
    scrubber s;
    start(&s, bsk_sql_wal_file(sql));
    for (uint64_t at = start_of_frame(frames); !s.code && at < s.bytes; at += BLOCK_BYTES) {
        uint32_t size = s.bytes - at < BLOCK_BYTES ? (uint32_t)(s.bytes - at) : BLOCK_BYTES;
        if (fetch(&s, at, block, size)) zero(&s, at, block, size);
    }
    return finish(&s, sql);
}
