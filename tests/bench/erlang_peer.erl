%% Erlang/OTP.  Tuning: bare processes (no gen_server), off-heap mailboxes for
%% receivers that get flooded, hibernation for idle processes, messages sent to
%% a pid.  Emulator flags are in peers.py.
-module(erlang_peer).
-export([main/1, sleeper/0]).

-define(WARMUP, 1000).
-define(OFF_HEAP, [{message_queue_data, off_heap}]).
-define(PAYLOAD(Seq), <<(Seq):64/little, 0:448>>).

main([Role, N | _]) ->
    spawn(fun() ->
        try run(list_to_atom(Role), list_to_integer(N)) of
            _ -> halt(0)
        catch Class:Why:Stack ->
            io:format(standard_error, "~p~n", [{Class, Why, Stack}]),
            halt(1)
        end
    end).

run(pingpong, N) -> rings(1, 2, N);
run(ring, N) -> rings(1, 503, N);
run(pairs, N) -> rings(1000, 2, N);
run(fanin, N) ->
    Me = self(),
    Each = N div 100,
    Sink = spawn_opt(fun() -> Me ! add(N, 0) end, ?OFF_HEAP),
    Senders = [spawn(fun() -> go = take(), count(Sink, 1, Each) end) || _ <- lists:seq(1, 100)],
    T0 = clock(),
    [S ! go || S <- Senders],
    true = take() =:= 100 * (Each * (Each + 1) div 2),
    report_rate(N, T0);
run(skynet, N) ->
    Me = self(),
    T0 = clock(),
    spawn(fun() -> skynet(Me, 0, N) end),
    true = take() =:= N * (N - 1) div 2,
    report_rate((10 * N - 1) div 9, T0);
run(idle, N) ->
    {Hibernated, _Alive} = idle(N, fun() -> spawn(erlang, hibernate, [?MODULE, sleeper, []]) end),
    {Plain, _} = idle(N div 5, fun() -> spawn(fun waiter/0) end),
    io:format("{\"value\":~b,\"without_hibernate\":~b}~n", [Hibernated, Plain]);
run(sink, N) ->
    process_flag(message_queue_data, off_heap),
    Client = accept(),
    Client ! sink(1, N),
    take();
run(remote_echo, _) -> echo(accept());
run(remote_stream, N) ->
    Peer = connect(),
    T0 = clock(),
    stream(Peer, 1, N),
    N = take(),
    report_rate(N, T0);
run(remote_rtt, N) ->
    Peer = connect(),
    All = [rtt(Peer, ?PAYLOAD(I)) || I <- lists:seq(0, ?WARMUP + N - 1)],
    Sorted = lists:sort(lists:nthtail(?WARMUP, All)),
    io:format("{\"value\":~.1f,\"p99\":~.1f}~n",
              [lists:nth(I + 1, Sorted) / 1000 || I <- [N div 2, N * 99 div 100]]).

%% pingpong, ring and pairs: Count rings of Size processes, N hops in all.
rings(Count, Size, N) ->
    Hops = N div Count,
    Heads = [ring(Size, Hops) || _ <- lists:seq(1, Count)],
    T0 = clock(),
    [H ! 0 || H <- Heads],
    [true = take() =:= Hops rem Size + Hops || _ <- Heads],
    report_rate(N, T0).

ring(Size, Hops) ->
    Me = self(),
    [Head | Tail] = All =
        [spawn(fun() -> Next = take(), Me ! ok, relay(Next, Id, Hops, Me) end) || Id <- lists:seq(0, Size - 1)],
    [begin P ! Next, ok = take() end || {P, Next} <- lists:zip(All, Tail ++ [Head])],
    Head.

relay(Next, Id, Last, Boss) ->
    receive
        Last -> Boss ! Id + Last;
        Token -> Next ! Token + 1, relay(Next, Id, Last, Boss)
    end.

count(_, X, Last) when X > Last -> ok;
count(Sink, X, Last) -> Sink ! X, count(Sink, X + 1, Last).

add(0, Sum) -> Sum;
add(Left, Sum) -> receive X -> add(Left - 1, Sum + X) end.

skynet(Parent, Id, 1) -> Parent ! Id;
skynet(Parent, Id, Size) ->
    Me = self(),
    Part = Size div 10,
    [spawn(fun() -> skynet(Me, Id + I * Part, Part) end) || I <- [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]],
    Parent ! add(10, 0).

idle(N, Spawn) ->
    Before = resident(),
    Batches = [ping([Spawn() || _ <- lists:seq(1, 1000)]) || _ <- lists:seq(1, N div 1000)],
    garbage_collect(),
    After = resident(),
    {(After - Before) div N, [ping(B) || B <- Batches]}.

ping(Batch) ->
    [P ! self() || P <- Batch],
    1000 = add(1000, 0),
    Batch.

sleeper() -> take() ! 1, erlang:hibernate(?MODULE, sleeper, []).
waiter() -> take() ! 1, waiter().

resident() ->
    {ok, F} = file:open("/proc/self/status", [read, raw, binary]),
    {ok, Text} = file:read(F, 65536),
    {match, [KiB]} = re:run(Text, "VmRSS:\\s*(\\d+)", [{capture, [1], list}]),
    list_to_integer(KiB) * 1024.

accept() ->
    register(server, self()),
    io:format("ready~n"),
    Client = take(),
    Client ! self(),
    Client.

connect() -> {server, 'server@127.0.0.1'} ! self(), take().

stream(_, I, N) when I > N -> ok;
stream(Peer, I, N) -> Peer ! ?PAYLOAD(I), stream(Peer, I + 1, N).

sink(I, N) when I > N -> N;
sink(I, N) -> <<I:64/little, _:56/binary>> = take(), sink(I + 1, N).

echo(Client) -> Client ! take(), echo(Client).

rtt(Peer, Payload) ->
    T0 = clock(),
    Peer ! Payload,
    Payload = take(),
    clock() - T0.

take() -> receive X -> X end.
clock() -> erlang:monotonic_time(nanosecond).
report_rate(N, T0) -> io:format("{\"value\":~b}~n", [N * 1000000000 div (clock() - T0)]).
