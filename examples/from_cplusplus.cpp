// The bus from C++17: handles owned by std::unique_ptr, errors as exceptions, a worker on a thread.
//     g++ -std=c++17 from_cplusplus.cpp $(pkg-config --cflags --libs busker)
#include <busker/busker.h>
#include <future>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <string>

constexpr int64_t timeout_ms = 5000;

static void check(bsk_err err) {
    if (err) throw std::runtime_error(bsk_detail());
}

// Calls a function whose last argument receives a handle, and returns the handle's owner.
template <typename T, typename Open, typename Close, typename... Args>
static std::unique_ptr<T, Close> own(Open open, Close close, Args... args) {
    T *handle;
    check(open(args..., &handle));
    return {handle, close};
}

static std::string to_string(bsk_bytes bytes) {
    return {static_cast<const char *>(bytes.data), bytes.size};
}

static void greet_one(bsk_consumer *names) {
    bsk_delivery *job;
    check(bsk_next(names, timeout_ms, &job));
    std::string greeting = "hello, " + to_string(bsk_payload(job));
    bsk_bytes reply{greeting.data(), greeting.size()};
    check(bsk_ack(job, &reply));
}

static void run() {
    bsk_runtime_options options{};
    options.size = sizeof options;
    options.workers = 1;

    // Destructors run in reverse, so the handles close before the bus, and the runtime last.
    auto shut_down = [](bsk_runtime *rt) { bsk_shutdown(rt, timeout_ms); };
    auto rt = own<bsk_runtime>(bsk_start, shut_down, &options);
    auto bus = own<bsk_bus>(bsk_bus_open, bsk_bus_close, rt.get(), nullptr);
    auto names = own<bsk_consumer>(bsk_consumer_open, bsk_consumer_close, bus.get(), "queue:greet",
                                   nullptr, timeout_ms);
    auto calls = own<bsk_producer>(bsk_producer_open, bsk_producer_close, bus.get(), "queue:greet",
                                   nullptr, timeout_ms);

    auto worker = std::async(std::launch::async, greet_one, names.get());
    auto reply =
        own<bsk_buf>(bsk_call, bsk_buf_unref, calls.get(), bsk_text("C++"), nullptr, timeout_ms);
    worker.get();
    std::cout << to_string(bsk_buf_bytes(reply.get())) << '\n';
}

int main() {
    try {
        run();
    } catch (const std::exception &error) {
        std::cerr << "from_cplusplus: " << error.what() << '\n';
        return 1;
    }
}
