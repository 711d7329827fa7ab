#include "net/transport.h"

#include "actor/internal.h"
#include "base/clock.h"
#include "net/dialler.h"
#include "net/zmtp_probe.h"
#include <busker/dispatcher.h>
#include <errno.h>
#include <zmq.h>

enum { FRAMES_PER_TURN = 64 };

BSK_MESSAGE(bsk_dial_address);
BSK_MESSAGE(bsk_no_route);
BSK_MESSAGE(bsk_rights_changed);

/* Frames were left unread, so that other mail could have a turn. */
typedef struct {
    char unused;
} carry_on;
static BSK_MESSAGE(carry_on);

/* A socket in use: the listener, or one that was dialled. */
typedef struct port {
    bsk_socket socket;
    struct port_fd {
        bsk_entry entry;
        int fd;
        struct port *port;
    } fds[2];
    /* A socket's descriptor says nothing of what came while the socket was being used, so after
     * each use the port is read until it is empty. */
    bsk_item unread;
    bsk_list severed;  /* its lines that are known to be cut, and end once it is empty */
    struct line *line; /* NULL for the listener */
} port;

typedef struct line {
    bsk_connection connection;
    port *port;
    bsk_item item; /* among the severed, or the closed */
    bsk_err cause;
    const char *cause_text;
    bool linger;
    /* Only for the listener's: */
    bsk_entry entry;
    int fd;
    uint8_t routing_id[];
} line;

typedef struct {
    bsk_links links;
    bsk_sockets *sockets;
    bsk_pid node_resolver;
    port listener;
    bsk_table ports; /* by descriptor */
    bsk_table lines; /* the listener's, by routing id */
    bsk_list unread, closed;
    bsk_alarm alarm;
    bool carrying_on;
} transport;
static BSK_MESSAGE(transport);

static const bsk_allocator *mem_of(const transport *board) {
    return board->links.settings->mem;
}

static void mark_unread(transport *board, port *used) {
    if (!bsk_list_has(&board->unread, &used->unread))
        bsk_list_append(&board->unread, &used->unread);
}

static void sever(line *cut, bsk_err cause, const char *text) {
    if (cut->cause || cut->connection.state == BSK_ENDED) return;
    cut->cause = cause;
    cut->cause_text = text;
    bsk_list_append(&cut->port->severed, &cut->item);
}

static bool send_message(void *socket, zmq_msg_t *message, int flags) {
    while (zmq_msg_send(message, socket, flags | ZMQ_DONTWAIT) < 0) {
        if (zmq_errno() == EINTR) continue;
        zmq_msg_close(message);
        return false;
    }
    return true;
}

static bool fill(zmq_msg_t *message, bsk_bytes head, bsk_bytes rest) {
    if (zmq_msg_init_size(message, head.size + rest.size)) return false;
    bsk_put(bsk_put(zmq_msg_data(message), head), rest);
    return true;
}

static bsk_err send_frame(bsk_links *links, bsk_connection *connection, bsk_bytes head,
                          bsk_bytes piece) {
    line *to = BSK_CONTAINER(connection, line, connection);
    void *socket = to->port->socket.data;
    zmq_msg_t id, frame;
    if (to->cause) return BSK_OK;
    if (!fill(&frame, head, piece)) return bsk_no_memory();
    mark_unread(BSK_CONTAINER(links, transport, links), to->port);
    bool addressed = connection->dialled || (fill(&id, to->entry.key, (bsk_bytes){0}) &&
                                             send_message(socket, &id, ZMQ_SNDMORE));
    if (!addressed) zmq_msg_close(&frame);
    if (addressed && send_message(socket, &frame, 0)) return BSK_OK;
    /* A dialled socket's monitor says why, and a silent one times out. */
    if (!connection->dialled) sever(to, BSK_EUNREACHABLE, "the connection was closed");
    return BSK_OK;
}

static void close_line(bsk_links *links, bsk_connection *connection, bool linger) {
    transport *board = BSK_CONTAINER(links, transport, links);
    line *ended = BSK_CONTAINER(connection, line, connection);
    if (ended->cause) bsk_list_remove(&ended->port->severed, &ended->item);
    if (!connection->dialled) bsk_table_remove(&board->lines, mem_of(board), &ended->entry);
    ended->linger = linger && !ended->cause;
    bsk_list_append(&board->closed, &ended->item);
}

static bsk_err watch_port(transport *board, port *opened) {
    bsk_err err = BSK_OK;
    for (int i = 0; i < 2; i++) {
        struct port_fd *each = &opened->fds[i];
        each->fd = bsk_socket_fd(i ? opened->socket.monitor : opened->socket.data);
        each->port = opened;
        bsk_table_add(&board->ports, mem_of(board), &each->entry, BSK_KEY(each->fd));
        if (!err) err = bsk_watch_fd(board->links.ctx, each->fd, BSK_READABLE);
    }
    return err;
}

static void unwatch_port(transport *board, port *closing) {
    for (int i = 0; i < 2 && closing->fds[i].port; i++) {
        bsk_unwatch_fd(board->links.ctx, closing->fds[i].fd);
        bsk_table_remove(&board->ports, mem_of(board), &closing->fds[i].entry);
    }
    if (bsk_list_has(&board->unread, &closing->unread))
        bsk_list_remove(&board->unread, &closing->unread);
}

static void free_closed_lines(transport *board) {
    BSK_FOR_EACH (line, each, &board->closed, item) {
        if (each->connection.dialled) {
            unwatch_port(board, each->port);
            bsk_socket_close(&each->port->socket, each->linger);
            bsk_free(mem_of(board), each->port);
        }
        bsk_free(mem_of(board), each);
    }
    board->closed = (bsk_list){0};
}

static bsk_bytes bytes_of(zmq_msg_t *message) {
    return (bsk_bytes){zmq_msg_data(message), zmq_msg_size(message)};
}

static bool receive(void *socket, zmq_msg_t *message) {
    while (zmq_msg_recv(message, socket, ZMQ_DONTWAIT) < 0)
        if (zmq_errno() != EINTR) return false;
    return true;
}

/* The gate put the key on the frame; the routing id's part does not keep it. */
static line *accept_line(transport *board, bsk_bytes id, zmq_msg_t *frame) {
    line *accepted = bsk_zalloc(mem_of(board), sizeof *accepted + id.size);
    if (!accepted) return NULL;
    accepted->port = &board->listener;
    accepted->fd = zmq_msg_get(frame, ZMQ_SRCFD);
    if (board->links.settings->encrypted)
        bsk_key_parse(zmq_msg_gets(frame, "User-Id"), &accepted->connection.key);
    bsk_put(accepted->routing_id, id);
    bsk_table_add(&board->lines, mem_of(board), &accepted->entry,
                  (bsk_bytes){accepted->routing_id, id.size});
    bsk_links_open(&board->links, &accepted->connection);
    return accepted;
}

/* A peer may choose its routing id, so one that has just been vacated could be taken by another. */
static bool is_from(const transport *board, const line *from, zmq_msg_t *frame) {
    if (from->connection.dialled || !board->links.settings->encrypted) return true;
    const char *user = zmq_msg_gets(frame, "User-Id");
    return user && strcmp(user, bsk_key_print(&from->connection.key).text) == 0;
}

/* False if the socket is empty. */
static bool read_frame(transport *board, port *source, zmq_msg_t *id, zmq_msg_t *frame) {
    void *socket = source->socket.data;
    if ((!source->line && !receive(socket, id)) || !receive(socket, frame)) return false;
    line *from = source->line ? source->line : BSK_TABLE_FIND(&board->lines, bytes_of(id), line);
    if (!from) from = accept_line(board, bytes_of(id), frame);
    bool whole = !zmq_msg_more(frame) && from && is_from(board, from, frame);
    while (zmq_msg_more(frame) && receive(socket, frame)) continue;
    if (whole) bsk_links_receive(&board->links, &from->connection, bytes_of(frame));
    else if (from)
        bsk_links_end(&board->links, &from->connection,
                      bsk_fail(BSK_EPROTOCOL, "a frame must be one part, from one peer"), true);
    return true;
}

static void read_port(transport *board, port *source, unsigned *budget) {
    zmq_msg_t id, frame;
    zmq_msg_init(&id);
    zmq_msg_init(&frame);
    while (*budget > 0 && read_frame(board, source, &id, &frame)) --*budget;
    zmq_msg_close(&id);
    zmq_msg_close(&frame);
    bsk_list_remove(&board->unread, &source->unread);
    if (*budget == 0) mark_unread(board, source);
    while (*budget > 0 && source->severed.first) {
        line *cut = BSK_OWNER(source->severed.first, line, item);
        bsk_links_end(&board->links, &cut->connection, bsk_fail(cut->cause, "%s", cut->cause_text),
                      false);
    }
}

static void begin(transport *board, bsk_ctx *ctx) {
    board->links.ctx = ctx;
    board->links.now_ms = bsk_now_ms(ctx);
}

/* Every handler ends here. None fails, since that would end every link. */
static bsk_err finish(transport *board, bsk_ctx *ctx) {
    for (unsigned budget = FRAMES_PER_TURN; board->unread.first;) {
        read_port(board, BSK_OWNER(board->unread.first, port, unread), &budget);
        if (budget > 0) continue;
        if (board->carrying_on ||
            !bsk_send(ctx, bsk_self(ctx), BSK_MSG(carry_on, &(carry_on){0}))) {
            board->carrying_on = true;
            break;
        }
        budget = FRAMES_PER_TURN;
    }
    free_closed_lines(board);
    bsk_alarm_set(ctx, &board->alarm, board->links.due_ms); /* else the next handler tries again */
    return BSK_OK;
}

static void explain_dial_failure(line *dialled, bool encrypted, unsigned event, uint32_t value) {
    bool mismatch = event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL &&
                    value == ZMQ_PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH;
    if (event == ZMQ_EVENT_HANDSHAKE_FAILED_AUTH)
        sever(dialled, BSK_EDENIED, "our key was refused: it is not among the allowed keys there");
    else if (mismatch) sever(dialled, BSK_EDENIED, bsk_mismatch_text(encrypted));
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL)
        sever(dialled, BSK_EPROTOCOL, "what answered is not a Busker node");
    else if (event == ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL)
        sever(dialled, BSK_EUNKNOWN, "the handshake was broken off");
    else if (event == ZMQ_EVENT_DISCONNECTED)
        sever(dialled, BSK_EUNREACHABLE, "the connection was closed");
    else sever(dialled, BSK_EUNREACHABLE, "nobody is listening, or there is no route");
}

/* The listener's reports name only a descriptor, which a newer line may have by now. */
static void read_monitor(transport *board, port *source) {
    unsigned event;
    for (uint32_t value; bsk_socket_next_event(source->socket.monitor, &event, &value);) {
        if (source->line)
            explain_dial_failure(source->line, board->links.settings->encrypted, event, value);
        else
            BSK_FOR_EACH (line, each, &board->lines.entries, entry.order)
                if (each->fd == (int)value) bsk_links_probe(&board->links, &each->connection);
    }
}

static bsk_err on_ready(bsk_ctx *ctx, transport *board, const bsk_fd_ready *ready) {
    begin(board, ctx);
    struct port_fd *found = BSK_TABLE_FIND(&board->ports, BSK_KEY(ready->fd), struct port_fd);
    if (!found) bsk_zap_serve(board->sockets, ctx);
    if (found && found != found->port->fds) read_monitor(board, found->port);
    if (found) mark_unread(board, found->port);
    return finish(board, ctx);
}

static bsk_err on_carry_on(bsk_ctx *ctx, transport *board, const carry_on *msg) {
    (void)msg;
    begin(board, ctx);
    board->carrying_on = false;
    return finish(board, ctx);
}

static bsk_err on_outgoing(bsk_ctx *ctx, transport *board, const bsk_outgoing *outgoing) {
    begin(board, ctx);
    if (!bsk_links_flush(&board->links, outgoing->node) && bsk_forward(ctx, board->node_resolver))
        bsk_link_ended(ctx, outgoing->node, bsk_detail());
    return finish(board, ctx);
}

static bsk_err on_no_route(bsk_ctx *ctx, transport *board, const bsk_no_route *failure) {
    begin(board, ctx);
    if (!bsk_links_flush(&board->links, failure->node))
        bsk_link_ended(ctx, failure->node, failure->reason);
    return finish(board, ctx);
}

static bsk_err on_dial(bsk_ctx *ctx, transport *board, const bsk_dial_address *dial) {
    begin(board, ctx);
    line *dialled = bsk_zalloc(mem_of(board), sizeof *dialled);
    port *opened = dialled ? bsk_zalloc(mem_of(board), sizeof *opened) : NULL;
    if (!opened) {
        bsk_free(mem_of(board), dialled);
        bsk_refuse(ctx, bsk_defer(ctx), bsk_no_memory());
        return BSK_OK;
    }
    opened->line = dialled;
    dialled->port = opened;
    dialled->connection =
        (bsk_connection){.dialled = true, .key = dial->key, .caller = bsk_defer(ctx)};
    const bsk_curve_key *key = dial->has_key ? &dial->key : NULL;
    bsk_err err = bsk_socket_dial(board->sockets, &dial->address, key, &opened->socket);
    if (!err) err = watch_port(board, opened);
    if (err) {
        bsk_refuse(ctx, dialled->connection.caller, err);
        bsk_list_append(&board->closed, &dialled->item);
    } else {
        bsk_links_open(&board->links, &dialled->connection);
        read_monitor(board, opened);
    }
    return finish(board, ctx);
}

static bsk_err on_rights(bsk_ctx *ctx, transport *board, const bsk_rights_changed *changed) {
    (void)changed;
    begin(board, ctx);
    bsk_links_review(&board->links);
    return finish(board, ctx);
}

static bsk_err on_dialled(bsk_ctx *ctx, transport *board, const bsk_dialled *dialled) {
    begin(board, ctx);
    bsk_links_vouch(&board->links, dialled->node, &dialled->destination.key);
    return finish(board, ctx);
}

static bsk_err on_alarm(bsk_ctx *ctx, transport *board, const bsk_alarm_rang *rang) {
    (void)rang;
    begin(board, ctx);
    bsk_alarm_heard(&board->alarm);
    bsk_links_tick(&board->links);
    return finish(board, ctx);
}

static bsk_err on_started(bsk_ctx *ctx, transport *board, const bsk_started *started) {
    (void)started;
    begin(board, ctx);
    board->listener.socket = board->sockets->listener;
    if (!board->listener.socket.data) return BSK_OK;
    bsk_err err = watch_port(board, &board->listener);
    if (!err) err = bsk_watch_fd(ctx, bsk_socket_fd(board->sockets->gate), BSK_READABLE);
    if (err) return err;
    bsk_zap_serve(board->sockets, ctx);
    read_monitor(board, &board->listener);
    mark_unread(board, &board->listener);
    return finish(board, ctx);
}

static bsk_err on_stopping(bsk_ctx *ctx, transport *board, const bsk_stopping *stopping) {
    (void)stopping;
    begin(board, ctx);
    bsk_links_end_all(&board->links);
    free_closed_lines(board);
    unwatch_port(board, &board->listener);
    return BSK_OK;
}

BSK_ACTOR(bsk_transport, transport, (bsk_fd_ready, on_ready), (bsk_outgoing, on_outgoing),
          (carry_on, on_carry_on), (bsk_alarm_rang, on_alarm), (bsk_dial_address, on_dial),
          (bsk_no_route, on_no_route), (bsk_rights_changed, on_rights), (bsk_dialled, on_dialled),
          (bsk_started, on_started), (bsk_stopping, on_stopping));

bsk_err bsk_transport_spawn(bsk_runtime *rt, bsk_sockets *sockets, bsk_pid node_resolver,
                            bsk_pid *out) {
    transport board = {
        .links = {sockets->settings, send_frame, close_line, .due_ms = BSK_NEVER},
        .sockets = sockets,
        .node_resolver = node_resolver,
    };
    return bsk_spawn_dispatcher(rt, BSK_STATE(bsk_transport, &board), out);
}
