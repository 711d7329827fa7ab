/* Busker: actors, a message bus and event-sourced state. common.h states the conventions. */
#ifndef BUSKER_BUSKER_H
#define BUSKER_BUSKER_H

#include <busker/actor.h>
#include <busker/admin.h>
#include <busker/app.h>
#include <busker/ask.h>
#include <busker/bus.h>
#include <busker/consumer.h>
#include <busker/forward.h>
#include <busker/inspect.h>
#include <busker/lifecycle.h>
#include <busker/net.h>
#include <busker/node.h>
#include <busker/producer.h>
#include <busker/router.h>
#include <busker/runtime.h>
#include <busker/send.h>
#include <busker/source.h>
#include <busker/space.h>
#include <busker/stream.h>
#include <busker/timer.h>

#endif
