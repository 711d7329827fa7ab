#include "store/sqlite/readers.h"

enum { CACHE_KIB = 512 }; /* every commit empties it */

void bsk_sql_readers_init(bsk_sql_readers *readers, const bsk_sql_place *place) {
    *readers = (bsk_sql_readers){.place = place, .shut = true};
    pthread_mutex_init(&readers->lock, NULL);
    pthread_cond_init(&readers->changed, NULL);
}

void bsk_sql_readers_destroy(bsk_sql_readers *readers) {
    pthread_cond_destroy(&readers->changed);
    pthread_mutex_destroy(&readers->lock);
}

static int first_that_is(const bsk_sql_readers *readers, bool lent) {
    for (int i = 0; i < BSK_SQL_READERS; i++)
        if (readers->lent[i] == lent) return i;
    return -1;
}

static bsk_sql *take(bsk_sql_readers *readers) {
    bsk_sql *sql = NULL;
    pthread_mutex_lock(&readers->lock);
    while (!readers->shut && !sql) {
        int i = readers->paused ? -1 : first_that_is(readers, false);
        if (i < 0) {
            pthread_cond_wait(&readers->changed, &readers->lock);
            continue;
        }
        readers->lent[i] = true;
        sql = &readers->connections[i];
    }
    pthread_mutex_unlock(&readers->lock);
    return sql;
}

bsk_err bsk_sql_borrow(bsk_sql_readers *readers, bsk_sql **out) {
    bsk_sql *sql = *out = take(readers);
    if (!sql) return BSK_ECLOSED;
    bsk_err err = BSK_OK;
    if (!sql->db) {
        err = bsk_sql_open(sql, readers->place);
        if (!err) err = bsk_sql_pragma(sql, "cache_size", -CACHE_KIB);
    }
    if (!err) err = bsk_sql_run(sql, SQL_BEGIN);
    if (err) bsk_sql_give_back(readers, sql);
    return err;
}

void bsk_sql_give_back(bsk_sql_readers *readers, bsk_sql *sql) {
    if (sql->db) bsk_sql_rollback(sql);
    pthread_mutex_lock(&readers->lock);
    readers->lent[sql - readers->connections] = false;
    pthread_cond_broadcast(&readers->changed);
    pthread_mutex_unlock(&readers->lock);
}

void bsk_sql_readers_pause(bsk_sql_readers *readers) {
    pthread_mutex_lock(&readers->lock);
    readers->paused = true;
    while (first_that_is(readers, true) >= 0) pthread_cond_wait(&readers->changed, &readers->lock);
    pthread_mutex_unlock(&readers->lock);
}

static void set_state(bsk_sql_readers *readers, bool shut) {
    pthread_mutex_lock(&readers->lock);
    readers->shut = shut;
    readers->paused = false;
    pthread_cond_broadcast(&readers->changed);
    pthread_mutex_unlock(&readers->lock);
}

void bsk_sql_readers_shut(bsk_sql_readers *readers) {
    bsk_sql_readers_pause(readers);
    for (int i = 0; i < BSK_SQL_READERS; i++) bsk_sql_close(&readers->connections[i]);
    set_state(readers, true);
}

void bsk_sql_readers_resume(bsk_sql_readers *readers) {
    set_state(readers, false);
}
