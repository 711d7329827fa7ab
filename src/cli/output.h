/* Standard output, unbuffered, for commands that must know how much of it was written. */
#ifndef CLI_OUTPUT_H
#define CLI_OUTPUT_H

#include <busker/bytes.h>
#include <jansson.h>

/* Fails if it is closed, or is a pipe that nobody reads. Check before taking any message. */
bsk_err output_check(void);

/* Writes all of it, or fails. `written` is set either way. After a request to stop, it waits for a
 * stalled reader only briefly. */
bsk_err output_write(bsk_bytes bytes, size_t *written);

/* These add a line end. The second takes over the value, and fails if that is NULL. */
bsk_err output_line(bsk_bytes line);
bsk_err output_json(json_t *value);

/* Whether it is a pipe or a Unix socket, of which the kernel tells how much is still unread. */
bool output_tracks_reads(void);

/* For such an output: waits until all that was written has been read. It fails if the reader goes
 * first, or stalls after a request to stop. */
bsk_err output_await_read(void);

#endif
