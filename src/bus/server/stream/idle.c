/* A stream stays loaded for a while after its last client, so that the next need not load it.
 * A stream with ids stays until it has erased them, since no client may come again. */
#include "bus/server/stream/appends.h"
#include "bus/server/stream/group.h"

enum { STAY_MS = 10000 };
enum { ACTORS_BYTES = 16 << 10 }; /* a generous guess at the channel and its mail */

static size_t memory_held(const bsk_stream *stream) {
    size_t bytes = ACTORS_BYTES + stream->producers.count * sizeof(bsk_producer_state);
    BSK_FOR_EACH (bsk_producer_state, producer, &stream->producers.entries, entry.order)
        bytes += producer->results.storage.capacity;
    BSK_FOR_EACH (bsk_named_producer, named, &stream->names.entries, entry.order)
        bytes += sizeof *named + named->entry.key.size + bsk_buf_bytes(named->position).size;
    BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
        bytes += sizeof *group + group->done.offsets.storage.capacity +
                 group->redrive.done.offsets.storage.capacity +
                 group->order.parked.count * sizeof(bsk_parked_key);
    return bytes;
}

size_t bsk_stream_stay_loaded(bsk_channel *channel) {
    bsk_stream *stream = (bsk_stream *)channel;
    /* A partition's log loads no producers, and would be sent every commit while it stayed. */
    if (stream->existence != BSK_EXISTS || !stream->writer.epoch || stream->follows ||
        stream->removal)
        return 0;
    if (!stream->unload_ms) {
        stream->unload_ms = channel->now_ms + STAY_MS;
        BSK_FOR_EACH (bsk_group, group, &stream->groups.entries, entry.order)
            bsk_group_reset(group, BSK_OK, "it is idle"); /* frees what it has read ahead */
        bsk_id_index_free(&stream->side.ids, channel->mem);
    }
    if (channel->now_ms < stream->unload_ms) bsk_channel_wake_by(channel, stream->unload_ms);
    else if (!stream->side.state.sweep_ms) return 0;
    return memory_held(stream);
}
