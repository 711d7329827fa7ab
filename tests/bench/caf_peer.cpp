// C++ Actor Framework 0.17.  Tuning: event-based actors, plain send() with
// builtin types (no request(), whose timeouts and handlers cost extra), lazy_init
// where an actor starts by waiting.  Scheduler and middleman options are in peers.py.
#include "bench.h"
#include <caf/all.hpp>
#include <caf/io/all.hpp>

using namespace caf;
using i64 = int64_t;
using self_t = event_based_actor *;

static i64 take(scoped_actor &me) {
    i64 result = 0;
    me->receive([&](i64 x) { result = x; });
    return result;
}

// Is told its successor, then passes on token + 1; reports id + last at the end.
static behavior relay(stateful_actor<actor> *self, i64 id, i64 last, actor boss) {
    return {[=](actor &next) {
                self->state = next;
                self->send(boss, i64{0});
            },
            [=](i64 token) {
                if (token == last) self->send(boss, id + token);
                else self->send(self->state, token + 1);
            }};
}

// pingpong, ring and pairs: `count` rings of `size` actors, n hops in all.
static void rings(scoped_actor &me, i64 count, i64 size, i64 n) {
    i64 hops = n / count;
    std::vector<actor> all;
    for (i64 i = 0; i < count * size; i++)
        all.push_back(me->spawn(relay, i % size, hops, actor{me}));
    for (i64 i = 0; i < count * size; i++) {
        me->send(all[i], all[i - i % size + (i + 1) % size]);
        take(me);
    }
    i64 t0 = now();
    for (i64 i = 0; i < count; i++) me->send(all[i * size], i64{0});
    for (i64 i = 0; i < count; i++) CHECK(take(me) == hops % size + hops);
    report_rate(n, t0);
}

struct tally {
    i64 count = 0, sum = 0;
};

static behavior adder(stateful_actor<tally> *self, i64 count, actor boss) {
    return {[=](i64 x) {
        self->state.sum += x;
        if (++self->state.count == count) {
            self->send(boss, self->state.sum);
            self->quit();
        }
    }};
}

static void fanin(scoped_actor &me, i64 n) {
    i64 each = n / 100;
    actor sink = me->spawn(adder, n, actor{me});
    std::vector<actor> senders;
    for (int i = 0; i < 100; i++)
        senders.push_back(me->spawn([=](self_t self) -> behavior {
            return {[=](ok_atom) {
                for (i64 x = 1; x <= each; x++) self->send(sink, x);
            }};
        }));
    i64 t0 = now();
    for (auto &s : senders) me->send(s, ok_atom::value);
    CHECK(take(me) == 100 * (each * (each + 1) / 2));
    report_rate(n, t0);
}

static behavior skynet(stateful_actor<tally> *self, actor parent, i64 id, i64 size) {
    if (size == 1) {
        self->send(parent, id);
        return {};
    }
    for (i64 i = 0; i < 10; i++) self->spawn(skynet, actor{self}, id + i * (size / 10), size / 10);
    return adder(self, 10, parent);
}

static behavior sleeper() {
    return {[](i64 x) { return x; }};
}

static void idle(scoped_actor &me, i64 n) {
    auto ping = [&](actor *batch) {
        for (int i = 0; i < 1000; i++) me->send(batch[i], i64{1});
        for (int i = 0; i < 1000; i++) CHECK(take(me) == 1);
    };
    i64 before = resident();
    std::vector<actor> all(n);
    for (i64 i = 0; i < n; i += 1000) {
        for (i64 j = i; j < i + 1000; j++) all[j] = me->spawn<lazy_init>(sleeper);
        ping(&all[i]);
    }
    i64 after = resident();
    for (i64 i = 0; i < n; i += 1000) ping(&all[i]);
    report(double(after - before) / n);
    _Exit(0);
}

static std::string payload(i64 seq) {
    std::string s(REMOTE_SIZE, 0);
    memcpy(&s[0], &seq, 8);
    return s;
}

static void expect(const std::string &s, i64 seq) {
    CHECK(s.size() == REMOTE_SIZE && word(s.data(), 0) == seq);
}

static behavior sink(stateful_actor<tally> *self, i64 n) {
    return {[=](const std::string &s) {
        expect(s, ++self->state.count);
        if (self->state.count == n) self->send(actor_cast<actor>(self->current_sender()), n);
    }};
}

static behavior echo() {
    return {[](std::string &s) { return std::move(s); }};
}

static behavior remote_stream(self_t self, actor peer, i64 n, actor boss) {
    i64 t0 = now();
    for (i64 i = 1; i <= n; i++) self->send(peer, payload(i));
    return {[=](i64 count) {
        report_rate(n, t0);
        self->send(boss, count);
    }};
}

struct samples {
    std::vector<i64> ns;
    i64 t0;
};

static behavior remote_rtt(stateful_actor<samples> *self, actor peer, i64 n, actor boss) {
    auto ask = [=] {
        self->state.t0 = now();
        self->send(peer, payload(self->state.ns.size()));
    };
    self->state.ns.reserve(WARMUP + n);
    ask();
    return {[=](const std::string &s) {
        auto &ns = self->state.ns;
        expect(s, ns.size());
        ns.push_back(now() - self->state.t0);
        if (i64(ns.size()) < WARMUP + n) return ask();
        report_latency(ns.data(), n);
        self->send(boss, n);
    }};
}

int main(int argc, char **argv) { // ROLE N PORT PORT2 [CAF options]
    CHECK(argc >= 5);
    std::string role = argv[1];
    i64 n = parse_number(argv[2]);
    uint16_t port = parse_number(argv[3]);
    bool server = role == "sink" || role == "remote_echo", client = role.find("remote_") == 0;
    actor_system_config cfg;
    if (server || client) cfg.load<io::middleman>();
    CHECK(!cfg.parse(std::vector<std::string>(argv + 5, argv + argc)) && !cfg.cli_helptext_printed);
    actor_system sys{cfg};
    CHECK(sys.scheduler().num_workers() == 2);
    scoped_actor me{sys};

    if (role == "pingpong") rings(me, 1, 2, n);
    else if (role == "ring") rings(me, 1, 503, n);
    else if (role == "pairs") rings(me, 1000, 2, n);
    else if (role == "fanin") fanin(me, n);
    else if (role == "idle") idle(me, n);
    else if (role == "skynet") {
        i64 t0 = now();
        me->spawn(skynet, actor{me}, i64{0}, n);
        CHECK(take(me) == n * (n - 1) / 2);
        report_rate((10 * n - 1) / 9, t0);
    } else if (server) {
        actor a = role == "sink" ? me->spawn(sink, n) : me->spawn(echo);
        CHECK(sys.middleman().publish(a, port, "127.0.0.1", true));
        ready();
        pause();
    } else {
        CHECK(client);
        auto peer = sys.middleman().remote_actor("127.0.0.1", port);
        CHECK(peer);
        actor a = role == "remote_stream" ? me->spawn(remote_stream, *peer, n, actor{me})
                                          : me->spawn(remote_rtt, *peer, n, actor{me});
        CHECK(take(me) == n);
    }
    _Exit(0); // tearing actors down is no part of any workload
}
