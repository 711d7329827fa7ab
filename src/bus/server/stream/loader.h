/* The loader reads the stored state of many streams together. Thousands may load at once, as in a
 * hand-over, and a trip to a database for each would take seconds. A bus with a store has one. */
#ifndef BSK_BUS_SERVER_STREAM_LOADER_H
#define BSK_BUS_SERVER_STREAM_LOADER_H

#include "bus/server/stream/stream.h"

/* As bsk_spawn_held. The caller must start it. */
bsk_err bsk_loader_hold(bsk_runtime *rt, bsk_actor **out);

/* Has bsk_streams_read_together run on the stream. It ends as bsk_request does, in bsk_work_done
 * or bsk_error. The stream's memory lasts until then, even if its actor ends. */
bsk_err bsk_loader_request(bsk_stream *stream, uint64_t tag);

#endif
