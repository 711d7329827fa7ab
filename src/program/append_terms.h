/* The terms on which a stream takes a message, as `pub` has them from its options or from a JSON
 * object: an id, a delay, an expiry, an expected offset, or a deletion. */
#ifndef PROGRAM_APPEND_TERMS_H
#define PROGRAM_APPEND_TERMS_H

#include <busker/producer.h>

/* A field that is zero was not given. */
typedef struct {
    bsk_bytes id;
    int64_t delay_ms; /* BSK_NONE for a delay of 0 */
    int64_t at_ns;
    const char *schedule;
    int64_t expires_ms;
    int64_t expires_at_ns;
    bool has_expect;
    uint64_t expect;
    bool deletes;
} append_terms;

/* A time in RFC 3339, which never comes out as 0. */
bsk_err parse_term_time(const char *text, int64_t *out_ns);

/* An offset, or `none`. */
bsk_err append_terms_parse_expect(append_terms *self, const char *text);

/* Fills in what `self` lacks. */
void append_terms_inherit(append_terms *self, const append_terms *defaults);

/* BSK_EINVAL if that kind of channel cannot honour them, or if they contradict each other. It names
 * a term after `prefix`, such as "--". */
bsk_err append_terms_check(const append_terms *self, const char *address, bsk_channel_kind kind,
                           const char *prefix);

/* Sets the options, which then borrow from `self`. False if the message has expired already. */
bool append_terms_apply(const append_terms *self, bsk_publish_options *out);

#endif
