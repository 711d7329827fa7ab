#include "store/fenced_writer.h"

#include "base/text.h"

bsk_err bsk_fenced_begin(bsk_fenced_writer *writer, const bsk_allocator *mem, bsk_bytes lease) {
    writer->change = bsk_change_new(mem, lease, writer->epoch);
    if (!writer->change) return bsk_no_memory();
    writer->begun++;
    return BSK_OK;
}

bsk_write_outcome bsk_fenced_finish(bsk_fenced_writer *writer) {
    bsk_err result = writer->change->write.result;
    uint64_t epoch = writer->change->write.epoch;
    bsk_fenced_free(writer);
    if (result) return bsk_calls_for_reload(result) ? BSK_WRITE_MUST_RELOAD : BSK_WRITE_REFUSED;
    writer->stored = writer->begun;
    if (writer->epoch) return BSK_WRITE_STORED;
    writer->epoch = epoch;
    return BSK_WRITE_TOOK_LEASE;
}

bsk_err bsk_fenced_reload_error(bsk_bytes name, const bsk_write *write) {
    return bsk_fail(write->result, "%.*s must reload: %s", BSK_SHOW(name), write->reason);
}

void bsk_fenced_free(bsk_fenced_writer *writer) {
    bsk_change_unref(writer->change);
    writer->change = NULL;
}
