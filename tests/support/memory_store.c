#include "support/memory_store.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    bsk_bytes key, value;
} row;

/* The log, the table and the lease that share a name. */
typedef struct thread_cache {
    struct thread_cache *next;
    bsk_bytes name;
    uint64_t epoch, drops;
    bsk_log_extent extent;
    bsk_record *records;
    size_t record_count;
    row *rows; /* in order, around a gap at the latest change, so that a run of them moves little */
    size_t row_count, gap_at, gap_size;
    uint64_t damaged_end; /* one past the damaged offset, or 0 */
    bool rows_damaged;
} thread_cache;

typedef struct {
    bsk_store base;
    pthread_mutex_t lock;
    thread_cache *thread_caches;
    uint64_t last_epoch, max_bytes;
    bool refused; /* the last ordinary append, for max_bytes */
    store_fault fault;
    uint32_t spared, doomed; /* writes */
    store_judge *judge;
    void *judge_user;
    store_counts counts;
} engine;

static void *resize(void *block, size_t size) {
    block = realloc(block, size + 1);
    if (!block) abort();
    return block;
}

static bsk_bytes copy_of(bsk_bytes bytes) {
    void *copy = resize(NULL, bytes.size);
    if (bytes.size) memcpy(copy, bytes.data, bytes.size);
    return (bsk_bytes){copy, bytes.size};
}

static void release(bsk_bytes copy) {
    void *block;
    memcpy(&block, &copy.data, sizeof block); /* drops the const */
    free(block);
}

static engine *enter(bsk_store *store) {
    pthread_mutex_lock(&((engine *)store)->lock);
    return (engine *)store;
}

static void leave(bsk_store *store) {
    pthread_mutex_unlock(&((engine *)store)->lock);
}

static thread_cache *thread_cache_of(engine *self, bsk_bytes name) {
    for (thread_cache *each = self->thread_caches; each; each = each->next)
        if (bsk_bytes_equal(each->name, name)) return each;
    thread_cache *added = resize(NULL, sizeof *added);
    *added = (thread_cache){.next = self->thread_caches, .name = copy_of(name)};
    return self->thread_caches = added;
}

static bool sorts_before(bsk_bytes a, bsk_bytes b) {
    size_t shared = a.size < b.size ? a.size : b.size;
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order < 0 : a.size < b.size;
}

static row *row_at(const thread_cache *table, size_t at) {
    return &table->rows[at < table->gap_at ? at : at + table->gap_size];
}

static void move_gap(thread_cache *table, size_t to) {
    row *rows = table->rows;
    size_t from = table->gap_at, size = table->gap_size;
    if (to < from) memmove(rows + to + size, rows + to, (from - to) * sizeof(row));
    if (to > from) memmove(rows + from, rows + from + size, (to - from) * sizeof(row));
    table->gap_at = to;
}

/* The first row whose key is at least that. */
static size_t row_from(const thread_cache *table, bsk_bytes key) {
    size_t low = 0;
    for (size_t high = table->row_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (sorts_before(row_at(table, middle)->key, key)) low = middle + 1;
        else high = middle;
    }
    return low;
}

/* The first record that ends after the offset. */
static size_t record_from(const thread_cache *log, uint64_t offset) {
    size_t low = 0;
    for (size_t high = log->record_count; low < high;) {
        size_t middle = (low + high) / 2;
        if (log->records[middle].first + log->records[middle].count <= offset) low = middle + 1;
        else high = middle;
    }
    return low;
}

static void erase(thread_cache *table, bsk_bytes key) {
    size_t at = row_from(table, key);
    if (at == table->row_count || !bsk_bytes_equal(row_at(table, at)->key, key)) return;
    move_gap(table, at);
    release(row_at(table, at)->key);
    release(row_at(table, at)->value);
    table->gap_size++;
    table->row_count--;
}

static void put(thread_cache *table, bsk_bytes key, bsk_bytes value) {
    erase(table, key);
    if (table->gap_size == 0) {
        table->gap_at = table->row_count;
        table->gap_size = table->row_count + 1;
        table->rows = resize(table->rows, (table->row_count + table->gap_size) * sizeof(row));
    }
    move_gap(table, row_from(table, key));
    table->rows[table->gap_at++] = (row){copy_of(key), copy_of(value)};
    table->gap_size--;
    table->row_count++;
}

static void append(thread_cache *log, bsk_record record) {
    record.data = copy_of(record.data);
    log->records = resize(log->records, (log->record_count + 1) * sizeof record);
    log->records[log->record_count++] = record;
    log->extent.end += record.count;
    log->extent.bytes += record.data.size;
    log->extent.last_time_ns = record.time_ns;
}

static void trim(thread_cache *log, uint64_t offset) {
    if (offset > log->extent.end) offset = log->extent.end;
    if (offset <= log->extent.start) return;
    log->extent.start = offset;
    size_t gone = record_from(log, offset);
    for (size_t i = 0; i < gone; i++) {
        log->extent.bytes -= log->records[i].data.size;
        release(log->records[i].data);
    }
    log->record_count -= gone;
    memmove(log->records, log->records + gone, log->record_count * sizeof(bsk_record));
}

static void shorten_first(thread_cache *log, const bsk_op *op) {
    const bsk_record *rest = &op->record;
    bsk_record *old = log->records;
    if (!log->record_count || op->offset != log->extent.start || rest->first != op->offset ||
        old->first >= rest->first || rest->first + rest->count != old->first + old->count ||
        rest->time_ns != old->time_ns || rest->data.size > old->data.size)
        return;
    log->extent.bytes -= old->data.size - rest->data.size;
    release(old->data);
    *old = (bsk_record){rest->first, rest->count, old->time_ns, copy_of(rest->data)};
}

static void begin(thread_cache *log, const bsk_op *op) {
    if (op->offset) log->extent = (bsk_log_extent){op->offset, op->offset, 0, op->record.time_ns};
}

static void drop(thread_cache *log) {
    trim(log, UINT64_MAX);
    log->extent = (bsk_log_extent){0};
    log->damaged_end = 0;
    log->drops++;
}

static void break_time(bsk_log_extent *log, const bsk_op *op) {
    if (log->end) log->last_time_ns = op->record.time_ns;
}

static bsk_record *record_like(const thread_cache *log, const bsk_record *wanted) {
    for (size_t i = 0; i < log->record_count; i++) {
        bsk_record *each = &log->records[i];
        if (each->first == wanted->first && each->count == wanted->count &&
            each->time_ns == wanted->time_ns && each->data.size >= wanted->data.size)
            return each;
    }
    return NULL;
}

static void rewrite(thread_cache *log, const bsk_record *record) {
    bsk_record *old = record_like(log, record);
    if (!old) return;
    log->extent.bytes -= old->data.size - record->data.size;
    release(old->data);
    old->data = copy_of(record->data);
}

/* Whether the op would be valid once those before it in the write had happened. */
static bool op_fits(engine *self, const bsk_write *write, const bsk_op *op) {
    if (op->kind == BSK_OP_REWRITE)
        return record_like(thread_cache_of(self, op->name), &op->record);
    if (op->kind != BSK_OP_APPEND && op->kind != BSK_OP_BEGIN) return op->kind <= BSK_OP_BREAK;
    bsk_log_extent log = thread_cache_of(self, op->name)->extent;
    bool broken = false;
    int64_t break_ns = 0;
    for (const bsk_op *before = op; before-- != write->ops;) {
        if (!bsk_bytes_equal(before->name, op->name)) continue;
        if (before->kind == BSK_OP_BREAK && !broken) break_ns = before->record.time_ns;
        broken |= before->kind == BSK_OP_BREAK;
        if (before->kind == BSK_OP_APPEND) log.end = before->record.first + before->record.count;
        else if (before->kind == BSK_OP_BEGIN) log.end = before->offset;
        else if (before->kind == BSK_OP_DROP) log.end = 0;
        else continue;
        log.last_time_ns = before->record.time_ns;
        break;
    }
    if (broken) log.last_time_ns = break_ns;
    if (op->kind == BSK_OP_BEGIN) return !log.end;
    return op->record.count && op->record.first == log.end &&
           (!log.end || op->record.time_ns >= log.last_time_ns);
}

static uint64_t bytes_held(const engine *self) {
    uint64_t bytes = 0;
    for (const thread_cache *each = self->thread_caches; each; each = each->next)
        bytes += each->extent.bytes;
    return bytes;
}

static bool is_ordinary_append(const bsk_write *write) {
    return !write->uses_reserve &&
           (write->message_bytes || write_touches(write, BSK_OP_APPEND, NULL));
}

static bool exceeds_cap(engine *self, const bsk_write *write) {
    if (!self->max_bytes || !is_ordinary_append(write)) return false;
    uint64_t bytes = bytes_held(self) + write->message_bytes;
    for (size_t i = 0; i < write->op_count; i++) bytes += write->ops[i].record.data.size;
    return self->refused = bytes > self->max_bytes;
}

static bsk_err apply(engine *self, bsk_write *write, bool tell_epoch) {
    thread_cache *lease = thread_cache_of(self, write->lease);
    if (write->epoch && write->epoch != lease->epoch)
        return bsk_fail(BSK_EFENCED, "the lease is at another epoch");
    for (size_t i = 0; i < write->op_count; i++)
        if (!op_fits(self, write, &write->ops[i]))
            return bsk_fail(BSK_EINVAL, "operation %zu does not fit its log", i);
    if (exceeds_cap(self, write)) return bsk_fail(BSK_EFULL, STORE_FULL_REASON);
    if (write_touches(write, BSK_OP_TRIM, NULL) || write_touches(write, BSK_OP_DROP, NULL))
        self->refused = false;
    for (size_t i = 0; i < write->op_count; i++) {
        const bsk_op *op = &write->ops[i];
        thread_cache *target = thread_cache_of(self, op->name);
        if (op->kind == BSK_OP_APPEND) append(target, op->record);
        else if (op->kind == BSK_OP_TRIM) trim(target, op->offset);
        else if (op->kind == BSK_OP_BEGIN) begin(target, op);
        else if (op->kind == BSK_OP_DROP) drop(target);
        else if (op->kind == BSK_OP_PUT) put(target, op->key, op->value);
        else if (op->kind == BSK_OP_ERASE) erase(target, op->key);
        else if (op->kind == BSK_OP_BREAK) break_time(&target->extent, op);
        else if (op->kind == BSK_OP_REWRITE) rewrite(target, &op->record);
        if (op->kind == BSK_OP_TRIM) shorten_first(target, op);
    }
    if (!write->epoch) lease->epoch = ++self->last_epoch;
    if (tell_epoch) write->epoch = lease->epoch;
    if (write_touches(write, BSK_OP_RELEASE, NULL)) lease->epoch = 0;
    return BSK_OK;
}

bool write_touches(const bsk_write *write, bsk_op_kind kind, const char *name) {
    for (size_t i = 0; i < write->op_count; i++)
        if (write->ops[i].kind == kind &&
            (!name || bsk_bytes_equal(write->ops[i].name, bsk_text(name))))
            return true;
    return false;
}

static store_fault fault_for(engine *self, const bsk_write *write) {
    store_fault fault = STORE_WORKS;
    if (self->spared) {
        self->spared--;
    } else if (self->doomed) {
        self->doomed -= self->doomed != BSK_UNBOUNDED;
        fault = self->fault;
    }
    store_judge *judge = fault ? NULL : self->judge;
    void *user = self->judge_user;
    if (judge) {
        leave(&self->base);
        fault = judge(user, write);
        enter(&self->base);
    }
    return fault == STORE_CAPPED && !is_ordinary_append(write) ? STORE_WORKS : fault;
}

static bsk_err try_write(engine *self, bsk_write *write) {
    store_fault fault = fault_for(self, write);
    self->counts.writes++;
    if (!fault) return apply(self, write, true);
    self->counts.faults++;
    if (fault == STORE_CAPPED || fault == STORE_FULL) return bsk_fail(BSK_EFULL, STORE_FULL_REASON);
    if (fault == STORE_LATE) return bsk_fail(BSK_ETIMEOUT, "the test's store gave up");
    if (fault == STORE_DOUBT_APPLIED) apply(self, write, false);
    return bsk_fail(BSK_EUNKNOWN, "the test's store failed to sync");
}

static void commit(bsk_store *store, bsk_write *const *writes, size_t count) {
    engine *self = enter(store);
    self->counts.commits++;
    for (size_t i = 0; i < count; i++) {
        bsk_write *write = writes[i];
        write->result = try_write(self, write);
        snprintf(write->reason, sizeof write->reason, "%s", write->result ? bsk_detail() : "");
    }
    leave(store);
}

static bsk_err get_extent(bsk_store *store, bsk_bytes name, bsk_log_extent *out) {
    *out = thread_cache_of(enter(store), name)->extent;
    leave(store);
    return BSK_OK;
}

/* Visitors run unlocked, on a copy, so that a slow one holds up no commit. */
static bsk_err read_log(bsk_store *store, bsk_bytes name, uint64_t offset,
                        bool (*visit)(void *user, const bsk_record *record), void *user) {
    uint64_t drops = 0;
    for (bool first = true, more = true; more; first = false) {
        engine *self = enter(store);
        const thread_cache *log = thread_cache_of(self, name);
        size_t at = record_from(log, offset);
        if (first) drops = log->drops;
        bool found = at < log->record_count && drops == log->drops &&
                     (first || log->records[at].first == offset);
        bsk_record record = found ? log->records[at] : (bsk_record){0};
        offset = record.first + record.count;
        bool damaged = log->damaged_end > record.first && log->damaged_end <= offset;
        record.data = copy_of(record.data);
        self->counts.records_read += found;
        leave(store);
        more = found && !damaged && visit(user, &record);
        release(record.data);
        if (damaged) return bsk_fail(BSK_EDAMAGED, STORE_DAMAGE_REASON);
    }
    return BSK_OK;
}

static bsk_err seek(bsk_store *store, bsk_bytes name, bsk_seek by, int64_t value,
                    uint64_t *offset) {
    if (by != BSK_SEEK_TIME && by != BSK_SEEK_BYTES) return bsk_fail(BSK_EINVAL, "no such seek");
    const thread_cache *log = thread_cache_of(enter(store), name);
    int64_t rest = (int64_t)log->extent.bytes;
    size_t at = 0;
    while (at < log->record_count &&
           (by == BSK_SEEK_TIME ? log->records[at].time_ns < value : rest > value))
        rest -= (int64_t)log->records[at++].data.size;
    *offset = at < log->record_count ? log->records[at].first : log->extent.end;
    if (*offset < log->extent.start) *offset = log->extent.start;
    leave(store);
    return BSK_OK;
}

static bsk_err scan(bsk_store *store, bsk_bytes name, bsk_bytes from,
                    bool (*visit)(void *user, bsk_bytes key, bsk_bytes value), void *user) {
    bsk_bytes last = copy_of(from);
    bool damaged = false;
    for (bool first = true, more = true; more; first = false) {
        const thread_cache *table = thread_cache_of(enter(store), name);
        size_t at = row_from(table, last);
        at += !first && at < table->row_count && bsk_bytes_equal(row_at(table, at)->key, last);
        more = at < table->row_count;
        damaged = more && table->rows_damaged;
        row found = more ? *row_at(table, at) : (row){0};
        found = (row){copy_of(found.key), copy_of(found.value)};
        leave(store);
        more = more && !damaged && visit(user, found.key, found.value);
        release(found.value);
        release(last);
        last = found.key;
    }
    release(last);
    return damaged ? bsk_fail(BSK_EDAMAGED, STORE_DAMAGE_REASON) : BSK_OK;
}

static bsk_err get_rows(bsk_store *store, bsk_bytes name, const bsk_bytes *keys, size_t count,
                        void (*visit)(void *user, size_t index, bsk_bytes value), void *user) {
    for (size_t i = count; i-- > 0;) { /* backwards, since callers may expect no order */
        const thread_cache *table = thread_cache_of(enter(store), name);
        size_t at = row_from(table, keys[i]);
        bool damaged = at < table->row_count && table->rows_damaged;
        bool found = at < table->row_count && bsk_bytes_equal(row_at(table, at)->key, keys[i]);
        bsk_bytes value = copy_of(found ? row_at(table, at)->value : (bsk_bytes){0});
        leave(store);
        if (found && !damaged) visit(user, i, value);
        release(value);
        if (damaged) return bsk_fail(BSK_EDAMAGED, STORE_DAMAGE_REASON);
    }
    return BSK_OK;
}

static bsk_err next_name(bsk_store *store, bsk_name_kind kind, const bsk_bytes *after,
                         void (*show)(void *user, bsk_bytes name), void *user) {
    const thread_cache *next = NULL;
    for (const thread_cache *each = enter(store)->thread_caches; each; each = each->next) {
        if (kind == BSK_LOG_NAMES ? !each->extent.end : !each->row_count) continue;
        if (after && !sorts_before(*after, each->name)) continue;
        if (!next || sorts_before(each->name, next->name)) next = each;
    }
    leave(store);
    if (next) show(user, next->name);
    return BSK_OK;
}

static bsk_err get_usage(bsk_store *store, bsk_store_usage *out) {
    const engine *self = enter(store);
    bool switched_full =
        self->doomed && !self->spared && (self->fault == STORE_CAPPED || self->fault == STORE_FULL);
    *out = (bsk_store_usage){bytes_held(self), self->max_bytes, self->refused || switched_full};
    leave(store);
    return BSK_OK;
}

static void close_store(bsk_store *store) {
    engine *self = (engine *)store;
    for (thread_cache *each; (each = self->thread_caches);) {
        self->thread_caches = each->next;
        trim(each, UINT64_MAX);
        while (each->row_count) erase(each, row_at(each, each->row_count - 1)->key);
        release(each->name);
        free(each->records);
        free(each->rows);
        free(each);
    }
    pthread_mutex_destroy(&self->lock);
    free(self);
}

bsk_store *memory_store_new(void) {
    engine *self = resize(NULL, sizeof *self);
    *self = (engine){.base = {.size = sizeof self->base,
                              .commit = commit,
                              .extent = get_extent,
                              .read = read_log,
                              .seek = seek,
                              .scan = scan,
                              .close = close_store,
                              .next_name = next_name,
                              .usage = get_usage,
                              .get = get_rows}};
    pthread_mutex_init(&self->lock, NULL);
    return &self->base;
}

void memory_store_fail(bsk_store *store, store_fault fault, uint32_t after, uint32_t count) {
    engine *self = enter(store);
    self->fault = fault;
    self->spared = after;
    self->doomed = count;
    leave(store);
}

void memory_store_cap(bsk_store *store, uint64_t max_bytes) {
    engine *self = enter(store);
    self->max_bytes = max_bytes;
    self->refused = false;
    leave(store);
}

void memory_store_judge(bsk_store *store, store_judge *judge, void *user) {
    engine *self = enter(store);
    self->judge = judge;
    self->judge_user = user;
    leave(store);
}

void memory_store_damage_record(bsk_store *store, const char *log, uint64_t offset) {
    thread_cache_of(enter(store), bsk_text(log))->damaged_end = offset + 1;
    leave(store);
}

void memory_store_damage_table(bsk_store *store, const char *table) {
    thread_cache_of(enter(store), bsk_text(table))->rows_damaged = true;
    leave(store);
}

void memory_store_heal(bsk_store *store) {
    engine *self = enter(store);
    self->doomed = 0;
    self->max_bytes = 0;
    self->refused = false;
    self->judge = NULL;
    for (thread_cache *each = self->thread_caches; each; each = each->next) {
        each->damaged_end = 0;
        each->rows_damaged = false;
    }
    leave(store);
}

size_t memory_store_leases(bsk_store *store) {
    size_t count = 0;
    for (const thread_cache *each = enter(store)->thread_caches; each; each = each->next)
        count += each->epoch != 0;
    leave(store);
    return count;
}

store_counts memory_store_counts(bsk_store *store) {
    store_counts counts = enter(store)->counts;
    leave(store);
    return counts;
}
