/* Standard error: lines for people, and the progress line that they must not collide with.
 * Threads: any. */
#ifndef PROGRAM_REPORT_H
#define PROGRAM_REPORT_H

#include <busker/error.h>
#include <busker/host.h>

enum { EXIT_DONE = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* From now on, logs and complaints are JSON lines. Call it before starting threads. */
void report_as_json(void);

/* Writes one line. Control characters, which may come from other people, are escaped. */
void say(const char *format, ...) BSK_PRINTF(1, 2);

/* The same after "PROGRAM: ". */
void complain(const char *format, ...) BSK_PRINTF(1, 2);

/* Complains with bsk_detail() unless err is BSK_OK. BSK_EINVAL is wrong usage. */
int exit_status(bsk_err err);

/* Sets the detail to "CONTEXT: what errno says", and returns BSK_ESYSTEM. */
bsk_err fail_errno(const char *format, ...) BSK_PRINTF(1, 2);

/* Logs the lines from a level upwards, with their time. `least` must outlive the runtime. */
bsk_logger report_logger(bsk_log_level *least);

/* Replaces the progress line; "" removes it. Any other line removes it too. */
void report_progress(const char *text);

#endif
