/* Published errors on their way to consumers. Each consumer is sent a few at a time, as it reads
 * them, and the rest wait in its backlog. While a backlog is full, further errors are held back
 * unacked, so that their producer's window fills. A consumer that has read none for a second holds
 * nothing back: it loses what does not fit, and is told how many. Messages never wait for errors.
 */
#ifndef BSK_BUS_SERVER_PUBLISHED_ERRORS_H
#define BSK_BUS_SERVER_PUBLISHED_ERRORS_H

#include "bus/server/channel.h"

/* For a topic or a stream: gives the errors to its consumers and acks them, now or later. */
void bsk_errors_publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail);

/* At the end of a handler: goes on with the errors that bsk_errors_publish has held back. */
void bsk_errors_release(bsk_channel *channel);

/* For a queue, which holds errors back itself: gives them to all of its consumers, or returns false
 * if they must wait. */
bool bsk_errors_offer(bsk_channel *channel, bsk_slice texts);

void bsk_subscriber_open_errors(bsk_subscriber *subscriber, const bsk_open_mail *open);
void bsk_subscriber_read_errors(bsk_channel *channel, bsk_subscriber *from, uint32_t count);

/* Call it before the kind of channel closes the session. */
void bsk_session_close_errors(bsk_channel *channel, bsk_session *session);

#endif
