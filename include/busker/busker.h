/* Busker: actors, a message bus and event-sourced state. common.h states the conventions.
 * This is all of libbusker; sqlite.h, postgres.h, effects.h and service.h belong to libraries of
 * their own. */
#ifndef BUSKER_BUSKER_H
#define BUSKER_BUSKER_H

#include <busker/actor.h>
#include <busker/admin.h>
#include <busker/app.h>
#include <busker/ask.h>
#include <busker/bus.h>
#include <busker/client.h>
#include <busker/consumer.h>
#include <busker/dead_intents.h>
#include <busker/dispatcher.h>
#include <busker/forwarder.h>
#include <busker/hub.h>
#include <busker/inspect.h>
#include <busker/lifecycle.h>
#include <busker/loop.h>
#include <busker/net.h>
#include <busker/node.h>
#include <busker/producer.h>
#include <busker/recovery.h>
#include <busker/router.h>
#include <busker/runtime.h>
#include <busker/scheduler.h>
#include <busker/send.h>
#include <busker/sim.h>
#include <busker/source.h>
#include <busker/space.h>
#include <busker/stream.h>
#include <busker/timer.h>

#endif
