-- Makes the store in the schema that the setting busker.schema names, unless something is there.
-- It is sent as one message, so a client that freezes cannot keep the lock.
set local lock_timeout = 0;
select pg_advisory_xact_lock(hashtextextended('busker ' || current_setting('busker.schema'), 0));

do $install$
declare
    home oid := (select oid from pg_namespace where nspname = current_setting('busker.schema'));
begin
if exists (select from pg_class where relnamespace = home) then
    return;
elsif home is null then
    execute format('create schema %I', current_setting('busker.schema'));
elsif not has_schema_privilege(home, 'create') or not has_schema_privilege(home, 'usage') then
    raise insufficient_privilege using message = 'the role may not create tables in the schema';
end if;

create table busker_format (version bigint not null);
insert into busker_format values (1);

-- An index entry holds about 2,700 bytes, so a long name is known by its beginning and its hash.
create function id_of(name bytea) returns bytea language sql immutable as $$
    select case when length(name) <= 256 then name else substr(name, 1, 256) || sha256(name) end
$$;

create table leases (id bytea primary key, epoch bigint not null) with (fillfactor = 50);

create table members (
    node bigint primary key,
    expires timestamptz not null,
    sum bigint not null,
    card bytea not null
) with (fillfactor = 50);

-- `bytes` counts all the data that was ever appended, and `bytes_trimmed` what is no longer held.
create table logs (
    number bigint generated always as identity,
    start bigint not null default 0,
    finish bigint not null default 0,
    bytes bigint not null default 0,
    bytes_trimmed bigint not null default 0,
    time_ns bigint not null default 0,
    id bytea primary key,
    name bytea not null
) with (fillfactor = 50);

-- A record holds the `count` offsets below `finish`.
create table records (
    log bigint,
    finish bigint,
    count bigint not null,
    time_ns bigint not null,
    bytes_before bigint not null,
    sum bigint not null,
    data bytea not null,
    primary key (log, finish)
) with (toast_tuple_target = 8160);
alter table records alter data set storage external;

-- Records that were trimmed and are still to be deleted: those with low < finish <= high.
create table garbage (log bigint, high bigint, low bigint not null, primary key (log, high));

-- A key is its first 1,024 bytes, `head`, and then `tail`.
create table rows (
    sum bigint not null,
    table_id bytea,
    head bytea,
    tail_id bytea,
    tail bytea not null,
    long_name bytea, -- the table's, if that is not its id
    value bytea not null,
    primary key (table_id, head, tail_id)
) with (fillfactor = 80);
alter table rows alter value set storage external;

-- Gives each write's epoch, or 0 if it is fenced. The locks last until the commit, and all nodes
-- take them in one order.
create function fence(names bytea[], epochs bigint[], changes boolean[]) returns bigint[]
language plpgsql as $$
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

create function append(log_name bytea, first bigint, entries bigint, at_ns bigint, checksum bigint,
                       content bytea) returns void
language plpgsql as $$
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

create function begin_log(log_name bytea, first bigint, at_ns bigint) returns void
language plpgsql as $$
begin
    if exists (select from logs where id = id_of(log_name)) then
        raise 'a log cannot begin twice' using errcode = 'BK001';
    elsif first > 0 then
        insert into logs (id, name, start, finish, time_ns)
            values (id_of(log_name), log_name, first, first, at_ns);
    end if;
end $$;

create function trim_log(log_name bytea, wanted bigint) returns void language plpgsql as $$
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

-- A log that is made again has another number, so the sweep cannot touch its records.
create function drop_log(log_name bytea) returns void language sql as $$
    with gone as (delete from logs where id = id_of(log_name) returning number, start, finish)
    insert into garbage select number, finish, start from gone where start < finish
$$;

-- A null value erases. Erasing comes first, since only a key's last operation can be a put that
-- counts.
create function change_rows(epochs bigint[], writes bigint[], names bytea[], keys bytea[],
                            contents bytea[], sums bigint[]) returns void
language plpgsql as $$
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

-- A group of writes, in columns: see group.h. A fenced write is skipped; any other refusal raises.
create function apply(lease_names bytea[], epochs bigint[], changes boolean[],
                      log_writes bigint[], kinds bytea[], log_names bytea[], offsets bigint[],
                      counts bigint[], times bigint[], log_sums bigint[], data bytea[],
                      row_writes bigint[], table_names bytea[], keys bytea[], contents bytea[],
                      row_sums bigint[]) returns bigint[]
language plpgsql as $$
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

-- Times and byte counts rise with offsets, so bisection needs no index of their own.
create function seek(log_name bytea, by_time boolean, goal bigint) returns bigint
language plpgsql stable as $$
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

-- Deletes about 8 MiB of garbage at most, and tells whether it found any.
create function sweep() returns boolean language plpgsql as $$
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

-- A node that joins clears out the long dead, which keeps a renewal down to one update.
create function attend(me bigint, my_card bytea, checksum bigint, lease_ms bigint)
returns setof members language plpgsql as $$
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

end $install$;
