-- A store of format 1, as Busker 0.1.0 left it, dumped with pg_dump. Never make it anew.
--   stream:orders   the lines 0 to 9, of which the group `billing` has acked four
--   stream:trimmed  the lines 0 to 4, trimmed to offset 3
--   stream:removed  was made and removed
--   the application of tests/programs/bank_node.c, with 2 partitions and 10 payments


SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE SCHEMA busker;

CREATE FUNCTION busker.append(log_name bytea, first bigint, entries bigint, at_ns bigint, checksum bigint, content bytea) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    l logs;
begin
    if first = 0 then
        insert into logs (id, name) values (id_of(log_name), log_name) on conflict do nothing;
    end if;
    update logs set finish = first + entries, bytes = bytes + length(content), time_ns = at_ns
        where id = id_of(log_name) and finish = first and (first = 0 or time_ns <= at_ns)
        returning * into l;
    if found then
        insert into records values (l.number, l.finish, entries, at_ns, l.bytes - length(content),
                                    checksum, content);
        return;
    end if;
    select * into l from logs where id = id_of(log_name);
    if l.finish = first then
        raise 'a record''s time is earlier than the last one''s' using errcode = 'BK001';
    end if;
    raise 'a record begins at %, but its log ends at %', first, coalesce(l.finish, 0)
        using errcode = 'BK001';
end $$;

CREATE FUNCTION busker.apply(lease_names bytea[], epochs bigint[], changes boolean[], log_writes bigint[], kinds bytea[], log_names bytea[], offsets bigint[], counts bigint[], times bigint[], log_sums bigint[], data bytea[], row_writes bigint[], table_names bytea[], keys bytea[], contents bytea[], row_sums bigint[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    done text; -- an assignment costs less than a perform
begin
    epochs := fence(lease_names, epochs, changes);
    for i in 1 .. cardinality(log_writes) loop
        continue when epochs[log_writes[i]] = 0;
        done := case kinds[i]
            when 'append' then
                append(log_names[i], offsets[i], counts[i], times[i], log_sums[i], data[i])
            when 'trim' then trim_log(log_names[i], offsets[i])
            when 'drop' then drop_log(log_names[i])
            when 'begin' then begin_log(log_names[i], offsets[i], times[i])
        end;
    end loop;
    if cardinality(row_writes) > 0 then
        done := change_rows(epochs, row_writes, table_names, keys, contents, row_sums);
    end if;
    return epochs;
end $$;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE busker.members (
    node bigint NOT NULL,
    expires timestamp with time zone NOT NULL,
    sum bigint NOT NULL,
    card bytea NOT NULL
)
WITH (fillfactor='50');

CREATE FUNCTION busker.attend(me bigint, my_card bytea, checksum bigint, lease_ms bigint) RETURNS SETOF busker.members
    LANGUAGE plpgsql
    AS $$
declare
    until timestamptz := clock_timestamp() + lease_ms * interval '1 ms';
begin
    if lease_ms = 0 then
        delete from members where node = me;
    else
        update members set expires = until, sum = checksum, card = my_card where node = me;
        if not found then
            delete from members where node = any (array(
                select node from members where expires < clock_timestamp() - interval '1 hour'
                for update skip locked));
            insert into members values (me, until, checksum, my_card) on conflict (node)
                do update set expires = until, sum = checksum, card = my_card;
        end if;
    end if;
    return query select * from members where expires > clock_timestamp() order by node < 0, node;
end $$;

CREATE FUNCTION busker.begin_log(log_name bytea, first bigint, at_ns bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
begin
    if exists (select from logs where id = id_of(log_name)) then
        raise 'a log cannot begin twice' using errcode = 'BK001';
    elsif first > 0 then
        insert into logs (id, name, start, finish, time_ns)
            values (id_of(log_name), log_name, first, first, at_ns);
    end if;
end $$;

CREATE FUNCTION busker.change_rows(epochs bigint[], writes bigint[], names bytea[], keys bytea[], contents bytea[], sums bigint[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    i integer;
begin
    foreach i in array array_positions(contents, null) loop
        continue when epochs[writes[i]] = 0;
        delete from rows where table_id = id_of(names[i]) and head = substr(keys[i], 1, 1024)
            and tail_id = id_of(substr(keys[i], 1025));
    end loop;
    insert into rows
        select sum, id_of(name), substr(key, 1, 1024), id_of(substr(key, 1025)), substr(key, 1025),
               nullif(name, id_of(name)), value
        from (select distinct on (key, name) *
              from unnest(writes, names, keys, contents, sums)
                  with ordinality op(write, name, key, value, sum, n)
              where epochs[write] <> 0 order by key, name, n desc) last
        where value is not null
        on conflict (table_id, head, tail_id)
            do update set sum = excluded.sum, value = excluded.value;
end $$;

CREATE FUNCTION busker.drop_log(log_name bytea) RETURNS void
    LANGUAGE sql
    AS $$
    with gone as (delete from logs where id = id_of(log_name) returning number, start, finish)
    insert into garbage select number, finish, start from gone where start < finish
$$;

CREATE FUNCTION busker.fence(names bytea[], epochs bigint[], changes boolean[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
declare
    i integer;
    latest bigint;
begin
    for i in select n from unnest(names) with ordinality w(name, n) order by name, n loop
        if epochs[i] = 0 then
            insert into leases values (id_of(names[i]), 1)
                on conflict (id) do update set epoch = leases.epoch + 1 returning epoch into latest;
        elsif changes[i] then
            select epoch into latest from leases
                where id = id_of(names[i]) and epoch = epochs[i] for share;
        else
            select epoch into latest from leases where id = id_of(names[i]) and epoch = epochs[i];
        end if;
        epochs[i] := coalesce(latest, 0);
    end loop;
    return epochs;
end $$;

CREATE FUNCTION busker.id_of(name bytea) RETURNS bytea
    LANGUAGE sql IMMUTABLE
    AS $$
    select case when length(name) <= 256 then name else substr(name, 1, 256) || sha256(name) end
$$;

CREATE FUNCTION busker.seek(log_name bytea, by_time boolean, goal bigint) RETURNS bigint
    LANGUAGE plpgsql STABLE
    AS $$
declare
    l logs;
    r record;
begin
    select * into l from logs where id = id_of(log_name);
    while l.start < l.finish loop
        select finish - count as first, finish, time_ns, bytes_before into r from records
            where log = l.number and finish > l.start + (l.finish - l.start) / 2
            order by finish limit 1;
        if not found or r.first >= l.finish then
            raise data_corrupted using message = 'records are missing from a log';
        elsif (case when by_time then r.time_ns >= goal else l.bytes - r.bytes_before <= goal end)
        then
            l.finish := r.first;
        else
            l.start := r.finish;
        end if;
    end loop;
    return coalesce(l.start, 0);
end $$;

CREATE FUNCTION busker.sweep() RETURNS boolean
    LANGUAGE plpgsql
    AS $$
declare
    g garbage;
    reached bigint;
begin
    select * into g from garbage limit 1 for update skip locked;
    if not found then
        return false;
    end if;
    select max(finish) into reached from (
        select finish, bytes_before - first_value(bytes_before) over (order by finish) as before
        from records where log = g.log and finish > g.low and finish <= g.high
        order by finish limit 2000) oldest where before < 8 << 20;
    delete from records where log = g.log and finish > g.low and finish <= reached;
    if reached < g.high then
        update garbage set low = reached where log = g.log and high = g.high;
    else
        delete from garbage where log = g.log and high = g.high;
    end if;
    return true;
end $$;

CREATE FUNCTION busker.trim_log(log_name bytea, wanted bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
declare
    l logs;
    kept_from bigint;
begin
    select * into l from logs where id = id_of(log_name) for no key update;
    wanted := least(wanted, l.finish);
    if not found or wanted <= l.start then
        return;
    end if;
    select bytes_before into kept_from from records
        where log = l.number and finish > wanted order by finish limit 1;
    update logs set start = wanted, bytes_trimmed = coalesce(kept_from, bytes) where id = l.id;
    insert into garbage values (l.number, wanted, l.start);
end $$;

CREATE TABLE busker.busker_format (
    version bigint NOT NULL
);

CREATE TABLE busker.garbage (
    log bigint NOT NULL,
    high bigint NOT NULL,
    low bigint NOT NULL
);

CREATE TABLE busker.leases (
    id bytea NOT NULL,
    epoch bigint NOT NULL
)
WITH (fillfactor='50');

CREATE TABLE busker.logs (
    number bigint NOT NULL,
    start bigint DEFAULT 0 NOT NULL,
    finish bigint DEFAULT 0 NOT NULL,
    bytes bigint DEFAULT 0 NOT NULL,
    bytes_trimmed bigint DEFAULT 0 NOT NULL,
    time_ns bigint DEFAULT 0 NOT NULL,
    id bytea NOT NULL,
    name bytea NOT NULL
)
WITH (fillfactor='50');

ALTER TABLE busker.logs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME busker.logs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE busker.records (
    log bigint NOT NULL,
    finish bigint NOT NULL,
    count bigint NOT NULL,
    time_ns bigint NOT NULL,
    bytes_before bigint NOT NULL,
    sum bigint NOT NULL,
    data bytea NOT NULL
)
WITH (toast_tuple_target='8160');
ALTER TABLE ONLY busker.records ALTER COLUMN data SET STORAGE EXTERNAL;

CREATE TABLE busker.rows (
    sum bigint NOT NULL,
    table_id bytea NOT NULL,
    head bytea NOT NULL,
    tail_id bytea NOT NULL,
    tail bytea NOT NULL,
    long_name bytea,
    value bytea NOT NULL
)
WITH (fillfactor='80');
ALTER TABLE ONLY busker.rows ALTER COLUMN value SET STORAGE EXTERNAL;

COPY busker.busker_format (version) FROM stdin;
1
\.

COPY busker.garbage (log, high, low) FROM stdin;
\.

COPY busker.leases (id, epoch) FROM stdin;
\\x706172746974696f6e3a407370616365732e30	1
\\x706172746974696f6e3a407370616365732e31	1
\\x706172746974696f6e3a407370616365732e3130	1
\\x706172746974696f6e3a407370616365732e3131	1
\\x706172746974696f6e3a407370616365732e3132	1
\\x706172746974696f6e3a407370616365732e3133	1
\\x706172746974696f6e3a407370616365732e3134	1
\\x706172746974696f6e3a407370616365732e3135	1
\\x706172746974696f6e3a407370616365732e32	1
\\x706172746974696f6e3a407370616365732e33	1
\\x706172746974696f6e3a407370616365732e34	1
\\x706172746974696f6e3a407370616365732e35	1
\\x706172746974696f6e3a407370616365732e36	1
\\x706172746974696f6e3a407370616365732e37	1
\\x706172746974696f6e3a407370616365732e38	1
\\x706172746974696f6e3a407370616365732e39	1
\\x73747265616d3a6f7264657273	3
\\x73747265616d3a7472696d6d6564	2
\\x73747265616d3a72656d6f766564	3
\\x61707073	2
\\x706172746974696f6e3a4062616e6b2e30	1
\\x706172746974696f6e3a4062616e6b2e31	1
\\x70726f6a6563746f723a4062616e6b2e6c617465722e30	1
\\x70726f6a6563746f723a4062616e6b2e6c617465722e31	1
\\x73747265616d3a4062616e6b2e31	1
\\x73747265616d3a4062616e6b2e30	1
\.

COPY busker.logs (number, start, finish, bytes, bytes_trimmed, time_ns, id, name) FROM stdin;
1	0	10	130	0	1798707376470929999	\\x73747265616d3a6f7264657273	\\x73747265616d3a6f7264657273
2	3	5	65	40	1798707376511535360	\\x73747265616d3a7472696d6d6564	\\x73747265616d3a7472696d6d6564
5	0	6	360	0	1798707376713376323	\\x73747265616d3a4062616e6b2e31	\\x73747265616d3a4062616e6b2e31
4	0	4	240	0	1798707376714428056	\\x73747265616d3a4062616e6b2e30	\\x73747265616d3a4062616e6b2e30
\.

COPY busker.members (node, expires, sum, card) FROM stdin;
\.

COPY busker.records (log, finish, count, time_ns, bytes_before, sum, data) FROM stdin;
1	1	1	1798707376452924063	0	7595955156688200046	\\x10e1c0f6e49fdd9dfde1010a060a01011a0130
1	2	1	1798707376454919973	19	-5363479338152631115	\\x10e1c0f6e49fdd9dfde10118010a060a01011a0131
1	3	1	1798707376454919973	40	-1176895465734212957	\\x10e1c0f6e49fdd9dfde10118020a060a01011a0132
1	4	1	1798707376470586307	61	-4550235151499282404	\\x109fcbb6b8b3dd82daa2010a060a01011a0133
1	5	1	1798707376470929999	80	8761947005439928065	\\x109fcbb6b8b3dd82daa20118010a060a01011a0134
1	10	5	1798707376470929999	101	-3235842434578158580	\\x109fcbb6b8b3dd82daa20118020a0e0a0501010101011a053536373839
2	5	3	1798707376511535360	40	-7024405614063467560	\\x10d9e7dc8adfe2c3a6cc0118020a0a0a030101011a03323334
4	1	1	1798707376707630958	0	5967514914251335366	\\x0a3a0a010812012a1a320a01301204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
4	2	1	1798707376709595587	60	-5119426080565796144	\\x0a3a0a010812012a1a320a01311204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	1	1	1798707376710348109	0	2549745199984402256	\\x0a3a0a010812012a1a320a01321204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	2	1	1798707376711027271	60	1030632347565449734	\\x0a3a0a010812012a1a320a01331204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	3	1	1798707376711861810	120	870883092925069691	\\x0a3a0a010812012a1a320a01341204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	4	1	1798707376712423422	180	2023436537453611769	\\x0a3a0a010812012a1a320a01351204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	5	1	1798707376712952977	240	4117857257907123780	\\x0a3a0a010812012a1a320a01361204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
5	6	1	1798707376713376323	300	-8018675782834543581	\\x0a3a0a010812012a1a320a01371204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
4	3	1	1798707376713901916	120	1617504802747319836	\\x0a3a0a010812012a1a320a01381204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
4	4	1	1798707376714428056	180	-4718997956158508159	\\x0a3a0a010812012a1a320a01391204706169641a110a06656e7469747912076163636f756e741a0c0a0776657273696f6e1201310100000000000000
\.

COPY busker.rows (sum, table_id, head, tail_id, tail, long_name, value) FROM stdin;
-2019192088165810619	\\x61707073	\\x737061636573	\\x	\\x	\N	\\x0810
6078817871890089600	\\x73747265616d73	\\x73747265616d3a6f7264657273	\\x	\\x	\N	\\x08d5dfafb996d48fad7e1200
7133691696366621352	\\x67726f757073	\\x73747265616d3a6f72646572730062696c6c696e67	\\x	\\x	\N	\\x0a020004
6455083355805591313	\\x73747265616d73	\\x73747265616d3a7472696d6d6564	\\x	\\x	\N	\\x08a58e9c91a0ba94cfd3011200
-2700425309674865713	\\x70726f647563657273	\\x73747265616d3a7472696d6d6564	\\x	\\x	\N	\\x08051a08d93357f1150f4dcc2201052a0105
-3967851818812134816	\\x61707073	\\x62616e6b	\\x	\\x	\N	\\x0802
6698741322910230726	\\x4062616e6b2e70726f6772657373	\\x000061745f6f6e6365	\\x	\\x	\N	\\x000000000000000028013001
-8237360164135286656	\\x4062616e6b2e70726f6772657373	\\x000161745f6f6e6365	\\x	\\x	\N	\\x000000000000000028013001
-1977159063252694044	\\x73747265616d73	\\x73747265616d3a4062616e6b2e31	\\x	\\x	\N	\\x088dc5c2a9ecadae9e83011200
-8426970112993319009	\\x4062616e6b2e696e646578	\\x00006163636f756e742f3000ffffffffffffffff	\\x	\\x	\N	\\x6e778843d44af61808011001
6535589171961732967	\\x4062616e6b2e696e646578	\\x00006163636f756e742f3100ffffffffffffffff	\\x	\\x	\N	\\xc371a643d44af61808011002
3162527640499613897	\\x73747265616d73	\\x73747265616d3a4062616e6b2e30	\\x	\\x	\N	\\x088597c8ae8eebf4e0b8011200
-4285520382294976783	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3200ffffffffffffffff	\\x	\\x	\N	\\x4dedb143d44af61808011001
-3042832667448776571	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3300ffffffffffffffff	\\x	\\x	\N	\\x474abc43d44af61808011002
-4209495996517182582	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3400ffffffffffffffff	\\x	\\x	\N	\\x3206c943d44af61808011003
7457687796917796592	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3500ffffffffffffffff	\\x	\\x	\N	\\xfe97d143d44af61808011004
5946115037241322437	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3600ffffffffffffffff	\\x	\\x	\N	\\x91acd943d44af61808011005
-561659504187679359	\\x4062616e6b2e696e646578	\\x00016163636f756e742f3700ffffffffffffffff	\\x	\\x	\N	\\x4322e043d44af61808011006
6464377356286141720	\\x4062616e6b2e766965772e61745f6f6e63652e61745f6f6e6365	\\x616c6c00000001	\\x	\\x	\N	\\x4322e043d44af61836
-9006802228041788191	\\x4062616e6b2e696e646578	\\x00006163636f756e742f3800ffffffffffffffff	\\x	\\x	\N	\\x5c27e843d44af61808011003
-8162865688498795679	\\x4062616e6b2e696e646578	\\x00006163636f756e742f3900ffffffffffffffff	\\x	\\x	\N	\\x982ef043d44af61808011004
4439860365089162864	\\x4062616e6b2e766965772e61745f6f6e63652e61745f6f6e6365	\\x616c6c00000000	\\x	\\x	\N	\\x982ef043d44af61834
-1389441306469571966	\\x4062616e6b2e70726f6772657373	\\x00006c61746572	\\x	\\x	\N	\\x00000000000000000804
-2558760005906436989	\\x4062616e6b2e70726f6772657373	\\x00016c61746572	\\x	\\x	\N	\\x00000000000000000806
-9164604411681606024	\\x4062616e6b2e766965772e6c617465722e6c61746572	\\x616c6c00000000	\\x	\\x	\N	\\x982ef043d44af61834
-4920950518766267757	\\x4062616e6b2e766965772e6c617465722e6c61746572	\\x616c6c00000001	\\x	\\x	\N	\\x4322e043d44af61836
\.

SELECT pg_catalog.setval('busker.logs_number_seq', 5, true);

ALTER TABLE ONLY busker.garbage
    ADD CONSTRAINT garbage_pkey PRIMARY KEY (log, high);

ALTER TABLE ONLY busker.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (id);

ALTER TABLE ONLY busker.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY busker.members
    ADD CONSTRAINT members_pkey PRIMARY KEY (node);

ALTER TABLE ONLY busker.records
    ADD CONSTRAINT records_pkey PRIMARY KEY (log, finish);

ALTER TABLE ONLY busker.rows
    ADD CONSTRAINT rows_pkey PRIMARY KEY (table_id, head, tail_id);
