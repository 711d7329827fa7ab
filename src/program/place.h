/* A place in a stream, as an option gives it. */
#ifndef PROGRAM_PLACE_H
#define PROGRAM_PLACE_H

#include <busker/consumer.h>

/* start, end, an offset or a time. BSK_EINVAL names the option. */
bsk_err parse_place(const char *option_name, const char *text, bsk_from *kind, uint64_t *offset,
                    int64_t *time_ns);

/* The same or latest, as where a consumer begins. */
bsk_err parse_start(const char *option_name, const char *text, bsk_consumer_options *out);

#endif
